/** Everything that a model keeps on its GPU. */
import { deviceProperties, resolveGpu, type DeviceName } from "../cuda/device.js";
import { KernelError } from "../errors.js";
import type { DType } from "../tensor/dtype.js";
import { countElements, type Shape } from "../tensor/layout.js";
import { availableMemory, emptyCache } from "../tensor/memory.js";
import { keep, scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { roundUp, type Layout, type Matrix, type Region } from "./layout.js";
import type { Ops } from "./ops.js";
import { VERIFY_TOKENS } from "./speculation.js";

/** Prefill's activations may take this share of the weights' size, which sets how long its chunks are. */
const WORKSPACE_SHARE = 0.1;
export const CHUNK_MULTIPLE = 128;
const MIN_CHUNK = 2 * CHUNK_MULTIPLE;
const MAX_CHUNK = 32 * CHUNK_MULTIPLE;

export interface MemoryPlan {
  readonly layout: Layout;
  readonly device: DeviceName;
  readonly hasBFloat16: boolean;
  /** Whether the GPU has the shared memory to verify drafts. */
  readonly canVerify: boolean;
  /** The most tokens in a chunk of prefill. */
  readonly chunk: number;
  readonly scratchBytes: number;
  readonly workspaceBytes: number;
  readonly totalBytes: number;
}

/** The widths, in 16-bit elements, of a token's activations in prefill. */
export function activationWidths({ shape, layers }: Layout) {
  return {
    residual: 2 * shape.hidden,
    normed: shape.hidden,
    // The MLP's activations take the place of the first projection's.
    projected: Math.max(shape.mlp, ...layers.map(({ input }) => input.rows)),
    mixed: Math.max(...layers.map(({ output }) => output.columns)),
  };
}

/** Sizes a model for a GPU, and refuses one that does not fit. */
export function planMemory(ops: Ops, layout: Layout, device: DeviceName): MemoryPlan {
  const { name } = deviceProperties(resolveGpu(device, "A model"));
  using probe = Tensor.empty([1], { device });
  const scratchFor = (tokens: number) => Number(ops.llm_scratch_bytes(probe, layout.shapeJson, tokens));
  if (scratchFor(0) < 0) {
    throw new KernelError(
      "UNSUPPORTED_MODEL",
      `The model's layers are too wide for the shared memory of ${name}. Use a smaller model or a newer GPU.`,
    );
  }
  const { weights, constants, state, cache, shape } = layout;
  const activationBytes = 2 * Object.values(activationWidths(layout)).reduce((sum, width) => sum + width);
  const affordable =
    (2 * weights.length * WORKSPACE_SHARE) / (activationBytes + scratchFor(MAX_CHUNK) / MAX_CHUNK);
  const wanted = Math.min(MAX_CHUNK, shape.attention.context, affordable - CHUNK_MULTIPLE);
  const chunk = Math.max(MIN_CHUNK, roundUp(wanted, CHUNK_MULTIPLE));
  const scratchBytes = scratchFor(chunk);
  const modelBytes =
    2 * weights.length +
    4 * (constants.length + 2 * state.length) +
    (4 * VERIFY_TOKENS + 1) * shape.vocabulary;
  const workspaceBytes = Math.max(chunk * activationBytes, 4 * (VERIFY_TOKENS - 1) * state.length);
  const totalBytes = modelBytes + 2 * cache.length + workspaceBytes + scratchBytes;

  // A model that was dropped without `dispose` may still hold its memory.
  if (totalBytes > availableMemory(device)) emptyCache(device);
  if (totalBytes > availableMemory(device)) {
    const size = (bytes: number) => `${Math.ceil(bytes / 1e6).toLocaleString("en")} MB`;
    throw new KernelError(
      "OUT_OF_MEMORY",
      `The model needs ${size(totalBytes)}, of which ${size(2 * cache.length)} are for a context of ` +
        `${shape.attention.context} tokens, but ${name} has ${size(availableMemory(device))} free. ` +
        "Lower maxContext, or use a smaller model.",
    );
  }
  const hasBFloat16 = Boolean(ops.llm_has_bfloat16(probe));
  const canVerify = Boolean(ops.llm_can_verify(probe, layout.shapeJson));
  return { layout, device, hasBFloat16, canVerify, chunk, scratchBytes, workspaceBytes, totalBytes };
}

export const viewOf = (tensor: Tensor, { offset, length }: Region): Tensor =>
  tensor.slice(0, offset, offset + length);

/** Views the bytes from `offset` on as a tensor. */
export function carve(bytes: Tensor, offset: number, dtype: DType, shape: Shape): Tensor {
  return scope(() => bytes.slice(0, offset).bitcast(dtype).slice(0, 0, countElements(shape)).reshape(shape));
}

export class DeviceMemory {
  readonly #owned: Tensor[] = [];
  readonly weights: Tensor;
  readonly constants: Tensor;
  /** Of the DeltaNet layers, and a copy from an earlier position. */
  readonly state: Tensor;
  readonly savedState: Tensor;
  readonly cache: Tensor;
  readonly logits: Tensor;
  readonly seen: Tensor;
  readonly scratch: Tensor;
  /** Holds the checkpoint's tensors on their way in, and later prefill's activations or a draft's states. */
  readonly workspace: Tensor;

  constructor(
    readonly plan: MemoryPlan,
    readonly dtype: DType,
  ) {
    const { layout, device } = plan;
    const allocate = (length: number, dtype: DType) => this.own(Tensor.empty([length], { dtype, device }));
    try {
      this.weights = allocate(layout.weights.length, dtype).fill(0);
      this.cache = allocate(layout.cache.length, dtype);
      this.constants = allocate(layout.constants.length, "float32");
      this.state = allocate(layout.state.length, "float32");
      this.savedState = allocate(layout.state.length, "float32");
      this.logits = allocate(VERIFY_TOKENS * layout.embedding.rows, "float32");
      this.seen = allocate(layout.embedding.rows, "uint8");
      this.scratch = allocate(plan.scratchBytes, "uint8");
      this.workspace = allocate(plan.workspaceBytes, "uint8");
    } catch (error) {
      this.dispose();
      throw error;
    }
  }

  /** Makes a tensor last as long as the model, whatever scope it was made in. */
  own(tensor: Tensor): Tensor {
    this.#owned.push(keep(tensor));
    return tensor;
  }

  matrix(matrix: Matrix): Tensor {
    using flat = viewOf(this.weights, matrix);
    return flat.reshape([matrix.rows, matrix.columns]);
  }

  dispose(): void {
    for (const tensor of this.#owned) tensor.dispose();
  }
}
