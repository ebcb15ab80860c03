/** PyTorch's type promotion: the dtype in which an op on tensors and numbers of several dtypes works. */
import { KernelError } from "../../base/errors.js";
import { dtypeInfo, type DTypeInfo } from "../../runtime/tensor/dtype.js";

/** How much say an operand has. Its dtype beats a weightier operand's only by being of a higher category. */
export const WEIGHT = { number: 0, zeroDimensional: 1, tensor: 2 } as const;
export type Weight = (typeof WEIGHT)[keyof typeof WEIGHT];

export interface Operand {
  readonly dtype: DTypeInfo;
  readonly weight: Weight;
}

/** Booleans rank below integers, and integers below floats. */
export const categoryOf = ({ name, isFloat }: DTypeInfo): number => (isFloat ? 2 : name === "bool" ? 0 : 1);

export const isUnsigned = ({ name }: DTypeInfo): boolean => name.startsWith("uint");

/** PyTorch promotes neither float8 nor the unsigned types above 8 bits with others of their category. */
const standsAlone = (dtype: DTypeInfo) =>
  dtype.isFloat ? dtype.bytes === 1 : isUnsigned(dtype) && dtype.bytes > 1;

/** As `torch.promote_types`. */
export function promoteTypes(op: string, a: DTypeInfo, b: DTypeInfo): DTypeInfo {
  if (a === b) return a;
  if (categoryOf(a) !== categoryOf(b)) return categoryOf(a) > categoryOf(b) ? a : b;
  if (standsAlone(a) || standsAlone(b)) {
    throw new KernelError(
      "DTYPE_MISMATCH",
      `${op} cannot combine ${a.name} with ${b.name}. Convert one of them with \`.to(dtype)\`.`,
    );
  }
  if (a.bytes !== b.bytes) return a.bytes > b.bytes ? a : b;
  // float16 with bfloat16, or int8 with uint8.
  return dtypeInfo(a.isFloat ? "float32" : "int16");
}

/** As `torch.result_type`, of one operand or more. A number's dtype is bool, int64 or float32. */
export function resultType(op: string, operands: readonly Operand[]): DTypeInfo {
  let result: DTypeInfo | undefined;
  for (const weight of [WEIGHT.tensor, WEIGHT.zeroDimensional, WEIGHT.number]) {
    const dtypes = operands.flatMap((operand) => (operand.weight === weight ? operand.dtype : []));
    if (dtypes.length === 0) continue;
    const common = dtypes.reduce((a, b) => promoteTypes(op, a, b));
    if (!result || categoryOf(common) > categoryOf(result)) result = common;
  }
  return result!;
}

/** The dtype of a function such as `exp` or `softmax`, which gives float32 for integers and booleans. */
export const floatTypeOf = (dtype: DTypeInfo): DTypeInfo => (dtype.isFloat ? dtype : dtypeInfo("float32"));
