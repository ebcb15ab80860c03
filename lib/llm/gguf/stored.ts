/** The tensors of a GGUF model as its files hold them, checked against the files' sizes. */
import { QUANTIZED_FORMATS, QuantizedMatrix, type QuantizedFormat } from "../../ops/quantized/matrix.js";
import { messageOf } from "../../base/errors.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { countElements, formatShape, type Shape } from "../../runtime/tensor/layout.js";
import type { Header, TensorInfo } from "./header.js";
import { COUNT, type Metadata } from "./metadata.js";

const PLAIN_TYPES = new Map<string, DType>([
  ["F32", "float32"],
  ["F16", "float16"],
  ["BF16", "bfloat16"],
]);
const BLOCK_TYPES = QUANTIZED_FORMATS.filter((format) => /^I?Q\d/.test(format));

export interface StoredTensor {
  readonly shape: Shape;
  readonly format: DType | QuantizedFormat;
  /** The index of its file. */
  readonly shard: number;
  readonly position: number;
  readonly bytes: number;
}

export const isQuantized = (format: string): format is QuantizedFormat =>
  BLOCK_TYPES.includes(format as QuantizedFormat);

function measure({ name, shape, type }: TensorInfo, metadata: Metadata) {
  const malformed = `tensor "${name}" has the shape ${formatShape(shape)}`;
  if (shape.length === 0 || shape.includes(0)) throw metadata.invalid(malformed);
  const dtype = PLAIN_TYPES.get(type);
  if (dtype) return { format: dtype, bytes: countElements(shape) * dtypeInfo(dtype).bytes };
  if (!isQuantized(type)) {
    const error = metadata.unsupported(`tensor "${name}" of type ${type}`, [
      ...PLAIN_TYPES.keys(),
      ...BLOCK_TYPES,
    ]);
    error.message += " Choose another quantisation, such as Q4_K_M or Q8_0.";
    throw error;
  }
  try {
    return {
      format: type,
      bytes: countElements(shape.slice(0, -1)) * QuantizedMatrix.rowBytes(type, shape.at(-1)!),
    };
  } catch (error) {
    throw metadata.invalid(`${malformed}, which does not suit ${type} (${messageOf(error)})`);
  }
}

function checkShards(headers: readonly Header[]): void {
  const total = headers.reduce((sum, { tensors }) => sum + tensors.length, 0);
  for (const [index, { metadata }] of headers.entries()) {
    const count = metadata.get("split.count", COUNT) || 1;
    const number = metadata.get("split.no", COUNT) ?? 0;
    if (count !== headers.length || number !== index) {
      throw metadata.invalid(
        `it is shard ${number + 1} of ${count}, but its name does not say so. ` +
          "Shards must keep their names, such as model-00001-of-00003.gguf",
      );
    }
    const declared = metadata.get("split.tensors.count", COUNT) ?? total;
    if (declared !== total)
      throw metadata.invalid(`its model has ${declared} tensors, but the shards beside it hold ${total}`);
  }
}

/** By their names in the files. */
export function storedTensors(headers: readonly Header[]): Map<string, StoredTensor> {
  checkShards(headers);
  const stored = new Map<string, StoredTensor>();
  for (const [shard, { metadata, tensors, size }] of headers.entries()) {
    let end = 0;
    for (const tensor of tensors.toSorted((a, b) => a.position - b.position)) {
      const { name, shape, position } = tensor;
      const { format, bytes } = measure(tensor, metadata);
      if (stored.has(name)) throw metadata.invalid(`it has a second tensor "${name}"`);
      if (position < end) throw metadata.invalid(`tensor "${name}" overlaps the one before it`);
      end = position + bytes;
      stored.set(name, { shape, format, shard, position, bytes });
    }
    if (end > size)
      throw metadata.invalid(
        `it is cut off: its tensors end at byte ${end}, but it has ${size}. Download it again`,
      );
  }
  return stored;
}
