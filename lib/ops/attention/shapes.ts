/** How the shapes of a call must agree. The kernels rely on this to stay inside their tensors. */
import { KernelError } from "../../base/errors.js";
import { ATTENTION } from "../../runtime/native/kernel-constants.js";
import { formatShape, sameShape, type Shape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { blockSizeOf, checkTensor, wrongShape } from "./checks.js";
import type { AttentionOptions } from "./options.js";

const MAX_HEAD_SIZE = 256;
const OPTIONAL_TENSORS = [
  "qOffsets",
  "kvOffsets",
  "kvLengths",
  "pageTable",
  "blockMask",
  "bias",
  "mask",
] as const;
const NOT_TOGETHER = [
  ["pageTable", "kvOffsets"],
  ["blockMask", "kvOffsets"],
  ["blockMask", "qOffsets"],
] as const;

/** Rows, heads and head size. */
type Axes = [number, number, number];

function axesOf(name: string, tensor: Tensor, offsets: string, packed: boolean): Axes {
  // Not with `slice`, which is slow on a frozen array.
  const { shape } = tensor;
  const first = packed ? 0 : 1;
  if (shape.length === first + 3) return [shape[first]!, shape[first + 1]!, shape[first + 2]!];
  const needed = packed
    ? `shape [rows, heads, dim], since ${offsets} is given`
    : `shape [batch, seq, heads, dim] (or [rows, heads, dim] with ${offsets})`;
  throw wrongShape(name, tensor, needed);
}

function checkCombination(options: AttentionOptions): void {
  for (const name of OPTIONAL_TENSORS) if (options[name] !== undefined) checkTensor(name, options[name]);
  for (const [first, second] of NOT_TOGETHER) {
    if (options[first] && options[second])
      throw new KernelError(
        "INVALID_ARGUMENT",
        `${first} cannot be used with ${second}. Leave one of them out.`,
      );
  }
  if (options.pageTable && !options.kvLengths) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      "pageTable needs kvLengths, to tell where each sequence ends in its last page.",
    );
  }
}

function checkExact(name: string, tensor: Tensor | undefined, shape: Shape, meaning: string): void {
  if (tensor && !sameShape(tensor.shape, shape))
    throw wrongShape(name, tensor, `shape ${meaning}, here ${formatShape(shape)}`);
}

function batchOf(q: Tensor, { qOffsets }: AttentionOptions): number {
  if (!qOffsets) return q.shape[0]!;
  if (qOffsets.shape.length !== 1 || qOffsets.numel < (q.numel > 0 ? 2 : 1))
    throw wrongShape("qOffsets", qOffsets, "shape [batch + 1], with a batch of at least 1");
  return qOffsets.numel - 1;
}

function checkMask(mask: Tensor, blockSize: number, batch: number, heads: number, lengths: number[]): void {
  const blocks = lengths.map((length) => Math.ceil(length / blockSize));
  const [maskBatch, maskHeads, ...maskBlocks] = mask.shape;
  if ([1, batch].includes(maskBatch!) && [1, heads].includes(maskHeads!) && sameShape(maskBlocks, blocks))
    return;
  const needed = formatShape([`${batch} or 1`, `${heads} or 1`, ...blocks]);
  throw wrongShape("blockMask", mask, `shape ${needed}, for blocks of ${blockSize} tokens`);
}

/**
 * Checks that a bias or a mask broadcasts to `[batch, heads, queries, keys]`. The host does not know how long packed
 * sequences are, so a size of undefined takes any length.
 */
function checkTable(name: string, table: Tensor, sizes: (number | undefined)[]): void {
  const fits = (size: number, dim: number) => {
    const wanted = sizes.at(dim - table.shape.length);
    return size === 1 || (wanted === undefined ? size > 0 : size === wanted);
  };
  if (table.shape.length <= sizes.length && table.shape.every(fits)) return;
  const here = formatShape(sizes.map((size) => size ?? "longest"));
  throw wrongShape(name, table, `a shape that broadcasts to [batch, heads, queries, keys], here ${here}`);
}

/** Throws unless the shapes agree, and returns the shape of the log-sum-exp. */
export function checkShapes(q: Tensor, k: Tensor, options: AttentionOptions): Shape {
  checkCombination(options);
  const { qOffsets, kvOffsets, kvLengths, pageTable, blockMask, bias, mask, logSumExp } = options;
  const [queries, heads, size] = axesOf("q", q, "qOffsets", qOffsets !== undefined);
  const [kvRows, kvHeads, kvSize] = axesOf("k", k, "kvOffsets", kvOffsets !== undefined);
  if (size === 0 || size % 8 !== 0 || size > MAX_HEAD_SIZE)
    throw wrongShape("q", q, `a head size that is a multiple of 8, up to ${MAX_HEAD_SIZE}`);
  if (kvSize !== size) throw wrongShape("k", k, `the head size of q, ${size}`);
  if (heads % kvHeads !== 0)
    throw wrongShape(
      "k",
      k,
      `a number of heads that divides the ${heads} of q (the layout is [batch, seq, heads, dim])`,
    );

  const batch = batchOf(q, options);
  checkExact("kvOffsets", kvOffsets, [batch + 1], "[batch + 1]");
  checkExact("kvLengths", kvLengths, [batch], "[batch]");
  if (pageTable && (pageTable.shape.length !== 2 || pageTable.shape[0] !== batch))
    throw wrongShape("pageTable", pageTable, `shape [batch, pages], with a batch of ${batch}`);
  if (pageTable && kvRows === 0) throw wrongShape("k", k, "pages of at least one token");
  if (!pageTable && !kvOffsets && k.shape[0] !== batch)
    throw wrongShape("k", k, `the batch size of q, ${batch}`);

  const keys = kvRows * (pageTable?.shape[1] ?? 1);
  const outputRows = Math.max(q.numel / size, batch * heads);
  if (Math.max(keys, outputRows, pageTable ? k.shape[0]! : 0) >= ATTENTION.unlimited) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `Attention takes fewer than 2^29 keys in a sequence, pages, and queries times heads in all, but q has ` +
        `shape ${formatShape(q.shape)} and k ${formatShape(k.shape)}. Split the work into several calls.`,
    );
  }
  if (blockMask) checkMask(blockMask, blockSizeOf(options.blockSize), batch, heads, [queries, keys]);
  if (bias || mask) {
    const sizes = [batch, heads, qOffsets ? undefined : queries, kvOffsets ? undefined : keys];
    if (bias) checkTable("bias", bias, sizes);
    if (mask) checkTable("mask", mask, sizes);
  }

  const totals = qOffsets ? [heads, queries] : [batch, heads, queries];
  if (logSumExp instanceof Tensor)
    checkExact("logSumExp", logSumExp, totals, qOffsets ? "[heads, rows]" : "[batch, heads, seq]");
  return totals;
}
