/** Sizes the KV cache and the recurrent state from the number of sequences and the free memory. */
import { freemem } from "node:os";
import { DTYPES, type DType } from "../../runtime/tensor/dtype.js";
import { countElements } from "../../runtime/tensor/layout.js";
import { availableMemory, emptyCache } from "../../runtime/tensor/memory.js";
import { doesNotFit, type Placement } from "../spec/placement.js";
import { allLayers, type Layer, type ModelSpec } from "../spec/spec.js";
import { pageLayout } from "./attention.js";
import { slotLayout } from "./delta-net.js";
import { MOST_GRAPH_ROWS, mostGraphOutputs } from "./graphs.js";
import { sharedInputProjections } from "./joined.js";
import { PAGE_SIZE } from "./metadata.js";

/**
 * `share` is how much of the memory beside the weights the cache may take, once it holds one whole context. On the CPU
 * that memory is the rest of the machine's too.
 */
const CPU = { sequences: 16, share: 0.25 };
const GPU = { sequences: 64, share: 0.8 };
/** Short steps keep the pauses of decoding sequences short. */
const CPU_STEP_TOKENS = 256;
/** Longer steps prefill faster. With one sequence, their activations may take `share` of the weights' size. */
const GPU_STEP_TOKENS = { share: 0.1, least: 1024, most: 4096, multiple: 256 };
/** For the partial results of the kernels that split a small problem over the whole GPU. */
const SCRATCH_BYTES = { alone: 8 * 2 ** 20, batch: 20 * 2 ** 20 };
/** Each sequence has a state of its own, and room for copies from the ends of turns. */
const [LEAST_SLOTS, MOST_SLOTS] = [2, 4];

export interface Capacity {
  readonly sequences: number;
  readonly pages: number;
  readonly slots: number;
  readonly stepTokens: number;
  /** What the activations of a step take. A GPU allocates this once. */
  readonly workspaceBytes: number;
}

/** What the megakernel asks for: a workspace of at least some size, and memory beside the executor's. */
export interface Reserve {
  readonly leastWorkspace: number;
  readonly otherBytes: number;
}

function freeBytes({ device }: Placement): number {
  if (device === "cpu")
    return Math.min(freemem(), (process.constrainedMemory() || Infinity) - process.memoryUsage.rss());
  // A model that was dropped without `dispose` may still hold its memory.
  emptyCache(device);
  return availableMemory(device);
}

/** The bytes of one page and of one slot, over all layers. */
export function cacheSizesOf(spec: ModelSpec, { dtype }: Placement) {
  const bytesOf = (layout: { shape: number[]; dtype: DType }) =>
    countElements(layout.shape) * DTYPES.get(layout.dtype)!.bytes;
  let [page, slot] = [0, 0];
  for (const { body } of allLayers(spec).map(({ mixer }) => mixer)) {
    if (body.kind === "attention") page += bytesOf(pageLayout(body, dtype));
    else slot += bytesOf(slotLayout(body));
  }
  return { page, slot };
}

/** How many activations of one token a block holds at once, beside its input. */
function widthOf(body: Layer[keyof Layer]["body"], hidden: number): number {
  if (body.kind === "mlp") return body.width;
  if (body.kind === "mixture")
    return body.active * (hidden + body.experts[0]!.width) + 2 * body.experts.length;
  const projected = sharedInputProjections(body).reduce((sum, { weight }) => sum + weight.shape[0]!, 0);
  // The chunked delta rule keeps three tiles for each of its output's.
  return projected + (body.kind === "delta" ? 4 : 2) * body.output.weight.shape[1]!;
}

/** About the most that one token's activations take. */
function tokenBytes({ layers, hidden }: ModelSpec, { dtype }: Placement): number {
  const widths = layers.flatMap(({ mixer, feedForward }) =>
    [mixer, feedForward].map(({ body }) => widthOf(body, hidden)),
  );
  return 4 * hidden + DTYPES.get(dtype)!.bytes * (hidden + Math.max(...widths));
}

/** Room for the longest step, and for any step that a graph replays, with its logits. */
export function workspaceFor(
  spec: ModelSpec,
  placement: Placement,
  { sequences, stepTokens }: Pick<Capacity, "sequences" | "stepTokens">,
): number {
  const token = tokenBytes(spec, placement);
  const logits = mostGraphOutputs(sequences) * (4 * spec.vocabulary + 8 * spec.hidden);
  const scratch = sequences > 1 ? SCRATCH_BYTES.batch : SCRATCH_BYTES.alone;
  return Math.max(stepTokens * token, Math.min(stepTokens, MOST_GRAPH_ROWS) * token + logits) + scratch;
}

function stepTokensFor(
  spec: ModelSpec,
  placement: Placement,
  weightBytes: number,
  sequences: number,
): number {
  if (placement.device === "cpu") return Math.max(CPU_STEP_TOKENS, 2 * sequences);
  const { share, least, most, multiple } = GPU_STEP_TOKENS;
  const affordable = (share * weightBytes) / tokenBytes(spec, placement);
  const wanted = Math.min(sequences > 1 ? Infinity : Math.max(least, affordable), sequences * spec.context);
  return Math.min(most, Math.ceil(wanted / multiple) * multiple);
}

/** Throws unless the weights and one whole context fit. More sequences than fit whole share the pages that do. */
export function planCapacity(
  spec: ModelSpec,
  placement: Placement,
  weightBytes: number,
  wanted: number | "auto",
  { leastWorkspace, otherBytes }: Reserve = { leastWorkspace: 0, otherBytes: 0 },
): Capacity {
  const limits = placement.device === "cpu" ? CPU : GPU;
  const sizes = cacheSizesOf(spec, placement);
  const free = freeBytes(placement);
  const contextPages = Math.ceil(spec.context / PAGE_SIZE);
  const leastSlotBytes = LEAST_SLOTS * sizes.slot;
  const affordable = Math.floor((limits.share * (free - weightBytes)) / 2 / leastSlotBytes);
  const sequences = wanted === "auto" ? Math.max(1, Math.min(limits.sequences, affordable)) : wanted;
  const stepTokens = stepTokensFor(spec, placement, weightBytes, sequences);
  const workspaceBytes = Math.max(leastWorkspace, workspaceFor(spec, placement, { sequences, stepTokens }));

  const cacheBytes = contextPages * sizes.page + sequences * leastSlotBytes;
  // Verifying a draft keeps one more copy of a recurrent state.
  const needed = weightBytes + cacheBytes + sizes.slot + workspaceBytes + otherBytes;
  if (needed > free) throw doesNotFit(needed, cacheBytes, spec.context, placement.device, free);
  // One sequence keeps to the memory of one context.
  let spare = sequences === 1 ? 0 : limits.share * (free - needed);
  const take = (most: number, bytes: number, budget: number) => {
    const count = bytes === 0 ? most : Math.min(most, Math.floor(budget / bytes));
    spare -= count * bytes;
    return count;
  };
  const slots = LEAST_SLOTS * sequences + take((MOST_SLOTS - LEAST_SLOTS) * sequences, sizes.slot, spare / 4);
  const pages = contextPages + take((sequences - 1) * contextPages, sizes.page, spare);
  return { sequences, pages, slots: sizes.slot && slots, stepTokens, workspaceBytes };
}
