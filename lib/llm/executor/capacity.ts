/** Sizes the KV cache and the recurrent state from the number of sequences and the free memory. */
import { freemem } from "node:os";
import { DTYPES } from "../../runtime/tensor/dtype.js";
import { countElements } from "../../runtime/tensor/layout.js";
import { availableMemory, emptyCache } from "../../runtime/tensor/memory.js";
import { doesNotFit, type Placement } from "../spec/placement.js";
import type { ModelSpec } from "../spec/spec.js";
import { pageShapes } from "./attention.js";
import { PAGE_SIZE } from "./batch.js";
import { slotShapes } from "./delta-net.js";

/**
 * `share` is how much of the memory beside the weights the cache may take, once it holds one whole context. On the CPU
 * that memory is the rest of the machine's too, and short steps keep the pauses of decoding sequences short.
 */
const CPU = { sequences: 16, stepTokens: 256, share: 0.25 };
const GPU = { sequences: 64, stepTokens: 2048, share: 0.8 };
/** Each sequence has a state of its own, and room for copies from the ends of turns. */
const [LEAST_SLOTS, MOST_SLOTS] = [2, 4];

export interface Capacity {
  readonly sequences: number;
  readonly pages: number;
  readonly slots: number;
  readonly stepTokens: number;
}

function freeBytes({ device }: Placement): number {
  if (device === "cpu")
    return Math.min(freemem(), (process.constrainedMemory() || Infinity) - process.memoryUsage.rss());
  // A model that was dropped without `dispose` may still hold its memory.
  emptyCache(device);
  return availableMemory(device);
}

/** The bytes of one page and of one slot, over all layers, and about the most that one token's activations take. */
function sizesOf({ layers, hidden }: ModelSpec, { dtype }: Placement) {
  const elements = (shapes: number[][]) => shapes.reduce((total, shape) => total + countElements(shape), 0);
  let [page, slot, widest] = [0, 0, 0];
  for (const { mixer, feedForward } of layers) {
    const [body, after] = [mixer.body, feedForward.body];
    if (body.kind === "attention") page += elements(pageShapes(body)) * DTYPES.get(dtype)!.bytes;
    else slot += 4 * elements(slotShapes(body));
    const mixing =
      body.kind === "attention"
        ? 4 * body.query.weight.shape[0]!
        : (body.taps + 8) * body.input.weight.shape[0]!;
    widest = Math.max(widest, mixing, after.kind === "mlp" ? after.width : 3 * after.active * hidden);
  }
  return { page, slot, token: 4 * (4 * hidden + widest) };
}

/** Throws unless the weights and one whole context fit. More sequences than fit whole share the pages that do. */
export function planCapacity(
  spec: ModelSpec,
  placement: Placement,
  weightBytes: number,
  wanted: number | "auto",
): Capacity {
  const limits = placement.device === "cpu" ? CPU : GPU;
  const sizes = sizesOf(spec, placement);
  const free = freeBytes(placement);
  const contextPages = Math.ceil(spec.context / PAGE_SIZE);
  const leastSlotBytes = LEAST_SLOTS * sizes.slot;
  const affordable = Math.floor((limits.share * (free - weightBytes)) / 2 / leastSlotBytes);
  const sequences = wanted === "auto" ? Math.max(1, Math.min(limits.sequences, affordable)) : wanted;
  const stepTokens = Math.max(limits.stepTokens, 2 * sequences);

  const cacheBytes = contextPages * sizes.page + sequences * leastSlotBytes;
  // Verifying a draft keeps one more copy of a recurrent state.
  const needed =
    weightBytes + cacheBytes + sizes.slot + stepTokens * sizes.token + 4 * sequences * spec.vocabulary;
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
  return { sequences, pages, slots: sizes.slot && slots, stepTokens };
}
