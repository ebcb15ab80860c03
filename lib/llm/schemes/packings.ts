/** How each quantisation library stores a matrix of [rows, columns], that is [outputs, inputs]. */
import { KernelError } from "../../base/errors.js";
import { countElements, sameShape } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { AWQ_ORDER, codeAt, gatherColumns, rowsOfAwq, tabulate, type Bits } from "./codes.js";
import type { Layer, Packing, Rows } from "./packed-weights.js";

type Declared<Value> = Value | null | undefined;

const FLOAT = /^(float32|float16|bfloat16)$/;
const WORDS = /^int32$/;
const isMatrix = (shape: readonly number[]) => shape.length === 2;
const transposed = (tensor: Tensor) => tensor.transpose();

/** The size of each of `count` groups that cover `length`. Only the config's size may leave the last one short. */
function groupSizeOf(length: number, count: number, declared: Declared<number>): number {
  return count > 1 && declared && Math.ceil(length / declared) === count ? declared : length / count;
}

/** Scales for a whole matrix, for each row, or for blocks of it, repeated so that each row has its own. */
function scaleGrid(layer: Layer, part: string, [rows, columns]: number[], block: Declared<number>[] = []) {
  const sizesOf = ([high = 1, wide = 1]: readonly number[]) =>
    [groupSizeOf(rows!, high, block[0]), groupSizeOf(columns!, wide, block[1])] as const;
  const shape = layer.shape(
    part,
    FLOAT,
    (shape) =>
      (isMatrix(shape) || [1, rows].includes(countElements(shape))) && sizesOf(shape).every(Number.isInteger),
  );
  const [blockRows, groupSize] = sizesOf(shape);
  const [, groups] = shape;
  const read = async () => {
    const stored = await layer.read<Float32Array>(part);
    return tabulate(
      Float32Array,
      rows!,
      groups,
      (row, group) => stored[Math.floor(row / blockRows) * groups + group]!,
    );
  };
  return { groupSize, groups, read };
}

/**
 * Quantising in activation order scatters each group's columns, and `part` says which group each is in. This brings
 * the groups together, and keeps the permutation for the matrix to apply to its input.
 */
async function inGroupOrder(
  layer: Layer,
  part: string,
  codes: Int32Array,
  bits: Bits,
  groupSize: number,
): Promise<Pick<Rows, "codes" | "columnOrder">> {
  if (!layer.find(part)) return { codes };
  const groupOf = await layer.read<Int32Array>(part);
  // compressed-tensors writes -1 for no reordering.
  if (groupOf.every((group, column) => group === -1 || group === Math.floor(column / groupSize)))
    return { codes };
  const columnOrder = groupOf.map((_, column) => column).sort((a, b) => groupOf[a]! - groupOf[b]! || a - b);
  if (columnOrder.some((column, at) => groupOf[column] !== Math.floor(at / groupSize)))
    throw new KernelError(
      "INVALID_FILE",
      `"${layer.name}.${part}" does not put ${groupSize} columns in each group.`,
    );
  return { codes: gatherColumns(codes, columnOrder, bits), columnOrder };
}

function checkGroupIndex(layer: Layer, part: string, columns: number): void {
  if (layer.find(part)) layer.shape(part, WORDS, (shape) => sameShape(shape, [columns]));
}

/** E4M3 values, to be multiplied by their scales. That holds for `weight_scale_inv` too, despite its name. */
export const fp8 =
  (block?: Declared<[number, number]>): Packing =>
  (layer) => {
    if (layer.find("weight")?.format !== "float8_e4m3fn") return undefined;
    const shape = layer.shape("weight", /./, isMatrix);
    const part = layer.find("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    const scales = scaleGrid(layer, part, shape, block ?? []);
    return {
      format: "FP8",
      shape,
      groupSize: scales.groupSize,
      // Older files have zero points, which are 0.
      parts: ["weight", part, "weight_zero_point"],
      read: async () => ({
        codes: await layer.read("weight", (tensor) => tensor.bitcast("uint8")),
        scales: await scales.read(),
      }),
    };
  };

/** What AWQ and GPTQ share: `scales` is [groups, rows], and `qzeros` is the same with its rows packed. */
function groupsOf(layer: Layer, [rows, columns]: number[], bits: Bits, declared: Declared<number>) {
  const [groups] = layer.shape(
    "scales",
    FLOAT,
    (shape) =>
      isMatrix(shape) && shape[1] === rows && Number.isInteger(groupSizeOf(columns!, shape[0]!, declared)),
  );
  layer.shape("qzeros", WORDS, (shape) => sameShape(shape, [groups, (rows! * bits) / 32]));
  return { groups, groupSize: groupSizeOf(columns!, groups, declared) };
}

/** `qweight` is [columns, rows / 8]. */
export const awq =
  (declared: Declared<number>): Packing =>
  (layer) => {
    if (!layer.find("qweight")) return undefined;
    const [columns, words] = layer.shape("qweight", WORDS, isMatrix);
    const rows = 8 * words;
    const { groups, groupSize } = groupsOf(layer, [rows, columns], 4, declared);
    const places = AWQ_ORDER.map((_, row) => AWQ_ORDER.indexOf(row));
    const read = async () => {
      const zeros = await layer.read<Int32Array>("qzeros");
      return {
        codes: rowsOfAwq(await layer.read("qweight", transposed), columns),
        scales: await layer.read<Float32Array>("scales", transposed),
        zeros: tabulate(Uint8Array, rows, groups, (row, group) =>
          codeAt(zeros, group * rows + (row & ~7) + places[row & 7]!, 4),
        ),
      };
    };
    return {
      format: "INT4",
      shape: [rows, columns],
      groupSize,
      parts: ["qweight", "qzeros", "scales"],
      read,
    };
  };

/** `qweight` is [packed columns, rows]. The first version of the format stores each zero point less 1. */
export const gptq =
  (declared: Declared<number>, isVersion1: boolean): Packing =>
  (layer) => {
    if (!layer.find("qweight")) return undefined;
    const [words, rows] = layer.shape("qweight", WORDS, isMatrix);
    // Layers of one checkpoint may differ in their bits.
    const bits = layer.find("qzeros")?.shape[1] === rows / 4 ? 8 : 4;
    const columns = (words * 32) / bits;
    const { groups, groupSize } = groupsOf(layer, [rows, columns], bits, declared);
    checkGroupIndex(layer, "g_idx", columns);
    // GPTQModel subtracts from whole words, so a zero point of 0 borrows from the next one.
    const ones = !isVersion1 ? 0 : bits === 4 ? 0x11111111 : 0x01010101;
    const read = async () => {
      const zeros = (await layer.read<Int32Array>("qzeros")).map((word) => word + ones);
      return {
        ...(await inGroupOrder(layer, "g_idx", await layer.read("qweight", transposed), bits, groupSize)),
        scales: await layer.read<Float32Array>("scales", transposed),
        zeros: tabulate(Uint8Array, rows, groups, (row, group) => codeAt(zeros, group * rows + row, bits)),
      };
    };
    const parts = ["qweight", "qzeros", "scales", "g_idx"];
    return { format: `INT${bits}`, shape: [rows, columns], groupSize, parts, read };
  };

/** compressed-tensors: `weight_packed` is [rows, packed columns]. Its codes are signed, plus half their range. */
export const compressedIntegers =
  (bits: Bits, declared: Declared<number>, needsZeros: boolean): Packing =>
  (layer) => {
    if (!layer.find("weight_packed")) return undefined;
    const [rows, words] = layer.shape("weight_packed", WORDS, isMatrix);
    const columns = (words * 32) / bits;
    const {
      groups,
      groupSize,
      read: readScales,
    } = scaleGrid(layer, "weight_scale", [rows, columns], [1, declared]);
    checkGroupIndex(layer, "weight_g_idx", columns);

    const middle = 2 ** (bits - 1);
    const zeroPoint = layer.find("weight_zero_point");
    const packedRows = Math.ceil((rows * bits) / 32);
    const isPacked = zeroPoint?.format === "int32";
    if (zeroPoint || needsZeros) {
      layer.shape("weight_zero_point", /^int(8|32)$/, (shape) =>
        sameShape(shape, [isPacked ? packedRows : rows, groups]),
      );
    }
    const readZeros = async () => {
      if (!zeroPoint) return new Uint8Array(rows * groups).fill(middle);
      if (!isPacked)
        return Uint8Array.from(await layer.read<Int8Array>("weight_zero_point"), (zero) => zero + middle);
      const zeros = await layer.read<Int32Array>("weight_zero_point", transposed);
      const stride = (packedRows * 32) / bits;
      return tabulate(Uint8Array, rows, groups, (row, group) => codeAt(zeros, group * stride + row, bits));
    };
    const read = async () => ({
      ...(await inGroupOrder(layer, "weight_g_idx", await layer.read("weight_packed"), bits, groupSize)),
      scales: await readScales(),
      zeros: await readZeros(),
    });
    const parts = ["weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx"];
    return { format: `INT${bits}`, shape: [rows, columns], groupSize, parts, read };
  };
