/** Rows of random codes in any quantised format, with scales that keep a product's size. */
import { QuantizedMatrix, type QuantizedFormat } from "node-kernels/ops";

/**
 * For each GGUF format: where a block has its float16 scale, the deviation of the weights when that scale is 1, and
 * the factor for a minimum, in the next two bytes, that centres them.
 */
const BLOCKS: Record<string, [at: number, deviation: number, minimum?: number]> = {
  Q8_0: [0, 74],
  Q4_0: [0, 4.6],
  Q4_1: [0, 4.6, -7.5],
  Q5_0: [0, 9.2],
  Q5_1: [0, 9.2, -15.5],
  Q4_K: [0, 260, 7.5],
  Q5_K: [0, 520, 15.5],
  Q6_K: [208, 1370],
  IQ4_NL: [0, 68],
  IQ4_XS: [0, 1250],
};
/** For the other formats: the deviation of the codes, and the zero point. */
const GROUPS: Record<string, [deviation: number, zero?: number]> = {
  FP8: [100],
  INT4: [4.6, 8],
  INT8: [74, 128],
};

export const groupSizeFor = (format: QuantizedFormat) => (format in GROUPS ? 128 : undefined);

/** Truncates a number whose magnitude is under 2. */
function halfBits(value: number): number {
  const exponent = Math.max(Math.floor(Math.log2(Math.abs(value))), -14);
  return (
    (value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + Math.floor(Math.abs(value) * 2 ** (10 - exponent))
  );
}

export function randomRows(format: QuantizedFormat, rows: number, columns: number): Buffer {
  const rowBytes = QuantizedMatrix.rowBytes(format, columns, groupSizeFor(format));
  const bytes = Buffer.alloc(rows * rowBytes);
  for (let i = 0, state = 1; i < bytes.length; i++)
    bytes[i] = (state = (Math.imul(state, 1_664_525) + 1_013_904_223) | 0) >>> 24;
  // Scales alternate in sign, so that codes which are not centred leave no bias.
  const scaleFor = (deviation: number, index: number) =>
    (index % 2 ? -1 : 1) / (deviation * Math.sqrt(columns));

  if (format in BLOCKS) {
    const [at, deviation, minimum] = BLOCKS[format]!;
    const step = QuantizedMatrix.rowBytes(format, /_K|_XS/.test(format) ? 256 : 32);
    for (let block = 0; block * step < bytes.length; block++) {
      const scale = scaleFor(deviation, block);
      bytes.writeUInt16LE(halfBits(scale), block * step + at);
      if (minimum) bytes.writeUInt16LE(halfBits(scale * minimum), block * step + at + 2);
    }
    return bytes;
  }
  const [deviation, zero] = GROUPS[format]!;
  const [codeBytes, groups] = [
    format === "INT4" ? columns / 2 : columns,
    Math.ceil(columns / groupSizeFor(format)!),
  ];
  for (let start = 0; start < bytes.length; start += rowBytes) {
    // These two codes are FP8's NaN.
    if (format === "FP8")
      for (let i = start; i < start + codeBytes; i++) if (bytes[i]! % 128 === 127) bytes[i] = 0;
    for (let i = 0; i < groups; i++) bytes.writeFloatLE(scaleFor(deviation, i), start + codeBytes + 4 * i);
    if (zero) bytes.fill(zero, start + codeBytes + 4 * groups, start + rowBytes);
  }
  return bytes;
}
