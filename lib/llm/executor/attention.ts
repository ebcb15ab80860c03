/** An attention block over a paged KV cache. */
import { attention, fuse, mul, rope, sigmoid } from "../../ops/index.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Attention, Parameter } from "../spec/spec.js";
import { PAGE_SIZE, writeRows, type Batch } from "./batch.js";
import type { Parameters } from "./parameters.js";

export const sigmoidGated = fuse((x, gate) => mul(x, sigmoid(gate)));

/** The shapes of one page's keys and values. */
export const pageShapes = ({ kvHeads, headSize }: Attention): number[][] =>
  Array<number[]>(2).fill([PAGE_SIZE, kvHeads, headSize]);

/** Norms and rotates queries or keys, which are `[tokens, heads, headSize]`. */
function position(
  block: Attention,
  weights: Parameters,
  batch: Batch,
  heads: Tensor,
  norm?: Parameter,
): Tensor {
  const normed = norm ? weights.norm(heads, norm, "float32") : heads;
  const angles = block.rope && batch.angles(block.rope, weights.frequencies(block.rope));
  return (angles ? rope(normed, ...angles) : normed).to(weights.placement.dtype);
}

/** Adds the keys and values of `x`, which is `[tokens, hidden]`, to `cache`. */
export function cacheKeysAndValues(
  block: Attention,
  weights: Parameters,
  cache: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): void {
  store(block, weights, cache, batch, weights.projectAll(x, [block.key, block.value]));
}

function store(
  block: Attention,
  weights: Parameters,
  cache: readonly Tensor[],
  batch: Batch,
  [key, value]: Tensor[],
): void {
  const { kvHeads, headSize, norms } = block;
  const [keyPages, valuePages] = cache as [Tensor, Tensor];
  const heads = key!.reshape([-1, kvHeads, headSize]);
  const keys = position(block, weights, batch, heads, norms?.key);
  const rows = [-1, kvHeads * headSize];
  writeRows(keyPages.reshape(rows), batch.cacheRows, keys.reshape(rows));
  writeRows(valuePages.reshape(rows), batch.cacheRows, value!);
}

/** `x` is `[tokens, hidden]`. The step's keys and values are added to `cache`. Gives the output projection's input. */
export function attend(
  block: Attention,
  weights: Parameters,
  cache: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): Tensor {
  const { queryHeads, headSize, norms, scale, window } = block;
  const { dtype, device } = weights.placement;
  const [keyPages, valuePages] = cache as [Tensor, Tensor];
  const tokens = x.shape[0]!;

  const [query, ...cached] = weights.projectAll(x, [block.query, block.key, block.value]);
  const projected = query!.reshape([tokens, queryHeads, -1]);
  const heads = block.gated ? projected.slice(2, 0, headSize) : projected;
  const queries = position(block, weights, batch, heads, norms?.query);
  store(block, weights, cache, batch, cached);
  batch.observer.onAttention?.(block, queries, keyPages, batch);

  // Given no `out`, attention would launch a second kernel, to clear any rows that belong to no sequence.
  const out = Tensor.empty(queries.shape, { dtype, device });
  const { offsets: qOffsets, kvLengths, pageTable } = batch;
  attention(queries, keyPages, valuePages, {
    causal: !block.seesAhead,
    scale,
    window,
    qOffsets,
    kvLengths,
    pageTable,
    out,
  });
  if (block.gated) sigmoidGated(out, projected.slice(2, headSize), { out });
  return out.reshape([tokens, -1]);
}
