/** Everything that a model keeps on its GPU. */
import { deviceProperties, resolveGpu, type DeviceName } from "../../runtime/device/device.js";
import { Stream } from "../../runtime/device/stream.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { countElements, type Shape } from "../../runtime/tensor/layout.js";
import { availableMemory, emptyCache } from "../../runtime/tensor/memory.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Layout, Matrix, Region } from "./layout.js";
import { roundUp } from "./mixers.js";
import { doesNotFit } from "../spec/placement.js";
import type { Ops } from "../../ops/megakernel.js";

/** Prefill's activations may take this share of the weights' size, which sets how long its chunks are. */
const PREFILL_SHARE = 0.1;
/** The workspace grows up to this share to hold the compact copy of the LM head, if the GPU has room. */
const WORKSPACE_SHARE = 0.13;
/** Optional speed-ups must leave this much free, for the rounding of allocations and for attention's scratch. */
const SPARE_BYTES = 128e6;
/** The most tokens that one launch of the decode kernel generates. */
export const MAX_RESULTS = 256;
export const CHUNK_MULTIPLE = 128;
const MIN_CHUNK = 2 * CHUNK_MULTIPLE;
const MAX_CHUNK = 32 * CHUNK_MULTIPLE;

export interface MemoryPlan {
  readonly layout: Layout;
  readonly device: DeviceName;
  readonly multiprocessors: number;
  /** Whether the GPU has the shared memory to verify drafts. */
  readonly canVerify: boolean;
  /** The most tokens in a chunk of prefill. */
  readonly chunk: number;
  /** The decode kernel's scratch memory. */
  readonly scratchBytes: number;
  readonly workspaceBytes: number;
}

/** The widths, in 16-bit elements, of a token's activations in prefill. */
export function activationWidths({ shape, layers: own, predictor }: Layout) {
  const layers = predictor ? [...own, predictor.layer] : own;
  return {
    residual: 2 * shape.hidden,
    normed: shape.hidden,
    // The MLP's activations and the MTP head's second input reuse the input projection's buffer.
    projected: Math.max(shape.mlp, shape.hidden, ...layers.map(({ input }) => input.rows)),
    mixed: Math.max(...layers.map(({ output }) => output.columns)),
  };
}

/** The lengths of the buffers that every model has. */
function buffersOf({ weights, constants, state, cache, head, predictor }: Layout) {
  return {
    weights: weights.length,
    cache: cache.length,
    floats: {
      constants: constants.length,
      state: state.length,
      savedState: state.length,
      logits: MEGAKERNEL.verifyTokens * head.rows,
      bounds: 2 * head.rows,
      hidden: predictor ? MAX_RESULTS * head.columns : 0,
    },
    seen: head.rows,
  };
}

function sizeUp(layout: Layout, scratchFor: (tokens: number) => number) {
  const { weights, cache, floats, seen } = buffersOf(layout);
  const activationBytes = 2 * sum(Object.values(activationWidths(layout)));
  const affordable = (2 * weights * PREFILL_SHARE) / (activationBytes + scratchFor(MAX_CHUNK) / MAX_CHUNK);
  const wanted = Math.min(MAX_CHUNK, layout.shape.attention.context, affordable - CHUNK_MULTIPLE);
  const chunk = Math.max(MIN_CHUNK, roundUp(wanted, CHUNK_MULTIPLE));
  const least = roundUp(chunk * activationBytes + scratchFor(chunk), 1024);
  const roomy = roundUp(Math.min(layout.head.length, 2 * weights * WORKSPACE_SHARE), 1024);
  const otherBytes = 2 * (weights + cache) + 4 * sum(Object.values(floats)) + seen + scratchFor(0);
  return [Math.max(least, roomy), least].map((workspaceBytes) => {
    return { layout, chunk, workspaceBytes, totalBytes: otherBytes + workspaceBytes };
  });
}

const sum = (values: number[]) => values.reduce((total, value) => total + value);

/** Plans memory for the first of these layouts that fits on the GPU, and throws if none does. */
export function planMemory(ops: Ops, layouts: readonly Layout[], device: DeviceName): MemoryPlan {
  const { name, multiprocessors } = deviceProperties(resolveGpu(device, "A model"));
  const { shapeJson, shape, cache } = layouts.at(-1)!;
  using probe = Tensor.empty([1], { device });
  const scratchFor = (tokens: number) => Number(ops.llm_scratch_bytes(probe, shapeJson, tokens));
  const scratchBytes = scratchFor(0);
  const canVerify = Boolean(ops.llm_can_verify(probe, shapeJson));
  const choices = layouts
    .filter(({ predictor }) => canVerify || !predictor)
    .flatMap((layout) => sizeUp(layout, scratchFor));
  // A model that was dropped without `dispose` may still hold its memory.
  if (choices[0]!.totalBytes + SPARE_BYTES > availableMemory(device)) emptyCache(device);
  const available = availableMemory(device);
  const chosen = choices.find(({ totalBytes }) => totalBytes + SPARE_BYTES <= available) ?? choices.at(-1)!;
  if (chosen.totalBytes > available)
    throw doesNotFit(chosen.totalBytes, 2 * cache.length, shape.attention.context, name, available);
  return { ...chosen, device, multiprocessors, canVerify, scratchBytes };
}

export const viewOf = (tensor: Tensor, { offset, length }: Region): Tensor =>
  tensor.slice(0, offset, offset + length);

/** Views the bytes from `offset` on as a tensor. */
export function carve(bytes: Tensor, offset: number, dtype: DType, shape: Shape): Tensor {
  return scope(() => bytes.slice(0, offset).bitcast(dtype).slice(0, 0, countElements(shape)).reshape(shape));
}

export class DeviceMemory {
  readonly #owned: Disposable[] = [];
  /** The loaded model runs on its own stream, so that the program's other work does not queue behind it. */
  readonly stream: Stream;
  readonly weights: Tensor;
  readonly constants: Tensor;
  /** The DeltaNet layers' recurrent state, and a copy of it from an earlier position. */
  readonly state: Tensor;
  readonly savedState: Tensor;
  readonly cache: Tensor;
  readonly logits: Tensor;
  readonly seen: Tensor;
  readonly scratch: Tensor;
  /** The scale and error bound of each row of the compact LM head. */
  readonly bounds: Tensor;
  /** For the MTP head: the main model's final hidden state for each token of a launch. */
  readonly hidden: Tensor;
  /**
   * Stages the checkpoint's tensors during the load. Afterwards its end holds the compact LM head, and its start holds
   * prefill's activations. The two may overlap.
   */
  readonly workspace: Tensor;
  /** How many bytes at the start of the workspace have been overwritten since the compact LM head was last built. */
  lentBytes = Infinity;

  constructor(
    readonly plan: MemoryPlan,
    readonly dtype: DType,
  ) {
    const { layout, device } = plan;
    this.stream = this.own(new Stream({ device }));
    const allocate = (length: number, dtype: DType) => this.own(Tensor.empty([length], { dtype, device }));
    const { weights, cache, floats, seen } = buffersOf(layout);
    try {
      this.weights = allocate(weights, dtype).fill(0);
      this.cache = allocate(cache, dtype);
      this.constants = allocate(floats.constants, "float32");
      this.state = allocate(floats.state, "float32");
      this.savedState = allocate(floats.savedState, "float32");
      this.logits = allocate(floats.logits, "float32");
      this.bounds = allocate(floats.bounds, "float32");
      this.hidden = allocate(floats.hidden, "float32");
      this.seen = allocate(seen, "uint8");
      this.scratch = allocate(plan.scratchBytes, "uint8");
      this.workspace = allocate(plan.workspaceBytes, "uint8");
    } catch (error) {
      this.dispose();
      throw error;
    }
  }

  /** Makes something last as long as the model: a tensor too, whatever scope it was made in. */
  own<Owned extends Disposable>(owned: Owned): Owned {
    this.#owned.push(owned instanceof Tensor ? keep(owned) : owned);
    return owned;
  }

  lend(bytes: number): void {
    this.lentBytes = Math.max(this.lentBytes, bytes);
  }

  matrix(matrix: Matrix): Tensor {
    using flat = viewOf(this.weights, matrix);
    return flat.reshape([matrix.rows, matrix.columns]);
  }

  dispose(): void {
    for (const owned of this.#owned) owned[Symbol.dispose]();
  }
}
