import { checkOptions } from "../../base/arguments.js";
import { flavourOf } from "../../runtime/device/builtin-code.js";
import { CPU, deviceProperties } from "../../runtime/device/device.js";
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { AnyDType } from "../../runtime/tensor/typing.js";
import { allocate, isSameView } from "../../runtime/tensor/internals.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { builtinOp } from "../common/builtin-op.js";
import { blockSizeOf, checkTensor, flagOf } from "./checks.js";
import { ATTENTION_OPTIONS, factorOf, isPortable, reachOf, type AttentionOptions } from "./options.js";
import { checkShapes } from "./shapes.js";
import { signatures } from "./signatures.js";

export interface RunAttention {
  <D extends DType = AnyDType>(
    q: Tensor<D>,
    k: Tensor,
    v: Tensor,
    options: AttentionOptions & { logSumExp: true | Tensor },
  ): [Tensor<D>, Tensor<"float32">];
  // Last, because `getKernel(...).run` takes its type from the last overload.
  <D extends DType = AnyDType>(
    q: Tensor<D>,
    k: Tensor,
    v: Tensor,
    options?: AttentionOptions & { logSumExp?: false },
  ): Tensor<D>;
}

function checkDevice(q: Tensor): void {
  const { device } = q.layout;
  if (device === CPU) return;
  if (q.dtype === "float32") {
    throw new KernelError(
      "DTYPE_MISMATCH",
      'On a GPU, "q", "k" and "v" of attention must be float16 or bfloat16. Convert them with `.to("float16")`.',
    );
  }
  if (q.dtype !== "bfloat16") return;
  const { sm, name: flavour } = flavourOf(device);
  if (sm >= 80) return;
  throw new KernelError(
    "DTYPE_MISMATCH",
    `Attention in bfloat16 needs compute capability 8.0, but ${deviceProperties(device).name} runs ${flavour}. ` +
      'Convert q, k and v with `.to("float16")`.',
  );
}

const native = builtinOp("attention", signatures.ops.attention!.parameters);

/**
 * `softmax(q kᵀ * scale + bias) v`, for `q` of `[batch, seq, heads, dim]`, and `k` and `v` that may have fewer heads.
 * docs/attention.md describes the options.
 */
export const attention = ((q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}) => {
  checkTensor("q", q);
  checkTensor("k", k);
  checkTensor("v", v);
  checkOptions("attention", options, ATTENTION_OPTIONS);
  const totalsShape = checkShapes(q, k, options);
  checkDevice(q);
  const { out: given, logSumExp, softCap = 0, scale = 1 / Math.sqrt(q.shape.at(-1)!) } = options;
  if (given instanceof Tensor && (isSameView(given, k) || isSameView(given, v))) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      "out may be q, but not k or v, which are still being read while it is written. Pass another tensor.",
    );
  }
  const allocatesTotals = !(logSumExp instanceof Tensor) && flagOf("logSumExp", logSumExp);
  const rest = [
    options.qOffsets,
    options.kvOffsets,
    options.kvLengths,
    options.pageTable,
    options.blockMask,
    options.bias,
    options.mask,
    blockSizeOf(options.blockSize),
    factorOf("scale", scale),
    softCap === 0 ? 0 : factorOf("softCap", softCap),
    ...reachOf(options),
    isPortable(options),
    // Packed rows in no sequence are cleared in a new tensor, which would else show what its memory last held.
    given === undefined,
    allocatesTotals,
  ];

  const { device } = q;
  const out = given ?? allocate(q.layout.packed());
  let totals = logSumExp instanceof Tensor ? logSumExp : undefined;
  try {
    if (allocatesTotals) totals = Tensor.empty(totalsShape, { device });
    // Only the kernel's plan knows how much scratch it needs, and most calls need none.
    const scratchBytes = Number(native(out, totals, q, k, v, ...rest));
    if (scratchBytes > 0) {
      using scratch = Tensor.empty([scratchBytes], { dtype: "uint8", device });
      native(out, totals, q, k, v, ...rest, scratch);
    }
  } catch (error) {
    if (out !== given) out.dispose();
    if (allocatesTotals) totals?.dispose();
    throw error;
  }
  return totals ? [out, totals] : out;
}) as RunAttention;
