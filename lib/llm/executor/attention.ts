/** An attention block over a paged KV cache. */
import { reachOf } from "../../ops/attention/options.js";
import { attendPages, pageRowLength, writeCache } from "../../ops/attention/pages.js";
import { fuse, mul, sigmoid } from "../../ops/index.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Attention } from "../spec/spec.js";
import { PAGE_SIZE, type Batch } from "./batch.js";
import type { Parameters } from "./parameters.js";

export const sigmoidGated = fuse((x, gate) => mul(x, sigmoid(gate)));

/** One page: its keys, and then its values. `activations` is the model's dtype. */
export function pageLayout({ kvHeads, headSize, cachesInt8 }: Attention, activations: DType) {
  const dtype = cachesInt8 ? "uint8" : activations;
  return { shape: [2, kvHeads, PAGE_SIZE, pageRowLength(headSize, dtype)], dtype };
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

/** Norms and rotates the keys, and caches them with the values. Any queries get the same treatment, from `q` to `out`. */
function store(
  { kvHeads, headSize, norms, rope }: Attention,
  weights: Parameters,
  [pages]: readonly Tensor[],
  batch: Batch,
  keysAndValues: Tensor[],
  queries?: { q: Tensor; out: Tensor },
): void {
  const [k, v] = keysAndValues.map((rows) => rows.reshape([-1, kvHeads, headSize]));
  const [queryNorm, keyNorm] = norms ? [weights.get(norms.query), weights.get(norms.key)] : [];
  const rotation = [rope && weights.frequencies(rope), batch.positions, rope?.scale ?? 1];
  writeCache(
    queries?.out,
    pages,
    batch.cacheRows,
    queries?.q,
    k,
    v,
    queryNorm,
    keyNorm,
    weights.epsilon,
    ...rotation,
  );
}

/** `x` is `[tokens, hidden]`. The step's keys and values are added to `cache`. Gives the output projection's input. */
export function attend(
  block: Attention,
  weights: Parameters,
  cache: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): Tensor {
  const { queryHeads, headSize, scale, window } = block;
  const [tokens, pages] = [x.shape[0]!, cache[0]!];
  const [query, ...cached] = weights.projectAll(x, [block.query, block.key, block.value]);
  const projected = query!.reshape([tokens, queryHeads, -1]);
  // It holds the queries, and then the result. Padding rows stay zeros.
  const out = Tensor.empty([tokens, queryHeads, headSize], weights.placement);
  store(block, weights, cache, batch, cached, { q: projected.slice(2, 0, headSize), out });
  batch.observer.onAttention?.(block, out, pages.select(1, 0).transpose(1, 2), batch);

  const reach = reachOf({ causal: !block.seesAhead, window });
  attendPages(out, out, pages, batch.offsets, batch.kvLengths, batch.pageTable, scale, ...reach);
  if (block.gated) sigmoidGated(out, projected.slice(2, headSize), { out });
  return out.reshape([tokens, -1]);
}
