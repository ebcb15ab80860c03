/** Takes some rows or columns out of a stored tensor, for a model that is split over several GPUs. */
import { read } from "node:fs";
import { promisify } from "node:util";
import pMap from "p-map";
import { KernelError } from "../../base/errors.js";
import type { Shape } from "../../runtime/tensor/layout.js";

export interface Cut {
  readonly dim: 0 | 1;
  /** The rows or columns to keep, in the order wanted. */
  readonly indices: readonly number[];
}

/** A row-major tensor. Along the dimension that is cut, it is packed in blocks of `step` entries. */
interface Packed {
  readonly shape: Shape;
  readonly bytes: number;
  readonly step?: number;
}

interface Run {
  readonly from: number;
  readonly to: number;
  readonly length: number;
}

const CONCURRENT_READS = 16;
const readAt = promisify(read);

export const shapeAfter = (shape: Shape, cut?: Cut): Shape =>
  cut ? shape.with(cut.dim, cut.indices.length) : shape;

/** The runs of bytes that make up the cut tensor. */
function runsOf({ shape, bytes, step = 1 }: Packed, { dim, indices }: Cut): { runs: Run[]; total: number } {
  const spans: [first: number, end: number][] = [];
  for (const index of indices) {
    if (spans.at(-1)?.[1] === index) spans.at(-1)![1]++;
    else spans.push([index, index + 1]);
  }
  if (spans.flat().some((edge) => edge % step !== 0 && edge !== shape[dim])) {
    const message = `This many ranks would cut through blocks of ${step} quantised weights. Use fewer ranks.`;
    throw new KernelError("UNSUPPORTED_MODEL", message);
  }
  const rowBytes = dim === 0 ? bytes : bytes / shape[0]!;
  const offsetOf = (index: number) => Math.ceil(index / step) * (rowBytes / Math.ceil(shape[dim]! / step));
  const runs: Run[] = [];
  let total = 0;
  for (let row = 0; row < bytes; row += rowBytes) {
    for (const [first, end] of spans) {
      const length = offsetOf(end) - offsetOf(first);
      runs.push({ from: row + offsetOf(first), to: total, length });
      total += length;
    }
  }
  return { runs, total };
}

export function cutBytes(bytes: Uint8Array, shape: Shape, cut: Cut, step?: number): Uint8Array {
  const { runs, total } = runsOf({ shape, step, bytes: bytes.length }, cut);
  const result = new Uint8Array(total);
  for (const { from, to, length } of runs) result.set(bytes.subarray(from, from + length), to);
  return result;
}

/** Reads no byte of the file but those that the cut keeps. */
export async function readCut(
  descriptor: number,
  stored: Packed & { position: number },
  cut: Cut,
): Promise<Uint8Array> {
  const { runs, total } = runsOf(stored, cut);
  const result = new Uint8Array(total);
  async function readRun({ from, to, length }: Run) {
    const { bytesRead } = await readAt(descriptor, result, to, length, stored.position + from);
    if (bytesRead < length) throw new KernelError("INVALID_FILE", "A file of weights ended inside a tensor.");
  }
  await pMap(runs, readRun, { concurrency: CONCURRENT_READS });
  return result;
}
