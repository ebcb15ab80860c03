/** Makes a model give attention weights in place of logits, so that the scheduler runs and caches it like any other. */
import { arange, fuse, indexSelect, le, matmul, max, maximum, mul, softmax, where } from "../../ops/index.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Batch, Observer } from "../executor/batch.js";
import { withChanges, type Executor } from "../executor/executor.js";
import type { GeneralExecutor } from "../executor/general.js";
import type { Attention } from "../spec/spec.js";

/** Whether a layer's queries see every one of `length` keys. */
export const seesAll = ({ window = Infinity }: Attention, length: number): boolean => window >= length;

/** Keys past a query's position may hold anything, NaN included. */
const causal = fuse((score, scale, key, position) => where(le(key, position), mul(score, scale), -Infinity));

/** The attention weights `[heads, outputs, keys]` of the batch's output rows, for its only sequence. */
function weightsOf(block: Attention, queries: Tensor, keyPages: Tensor, batch: Batch): Tensor {
  const { queryHeads, kvHeads, headSize, scale } = block;
  const byHead = (rows: Tensor) => {
    const heads = rows.reshape([-1, ...rows.shape.slice(-2)]).transpose(0, 1);
    return Tensor.empty(heads.shape, { device: rows.device }).copyFrom(heads);
  };
  const keys = byHead(indexSelect(keyPages, 0, batch.pageTable.select(0, 0)));
  const asking = byHead(indexSelect(queries, 0, batch.outputRows)).reshape([kvHeads, -1, headSize]);
  const scores = matmul(asking, keys.transpose(1, 2)).reshape([queryHeads, batch.sizes.outputs, -1]);
  const places = batch.once("keys", () => arange(keys.shape[1]!, { dtype: "int32", device: keys.device }));
  const positions = batch.once("asking", () =>
    indexSelect(batch.positions, 0, batch.outputRows).unsqueeze(1),
  );
  return softmax(causal(scores, scale, places, positions, { out: scores }), -1);
}

/**
 * Runs one sequence at a time, of at most `length` tokens. A token's output has a value for each position: the most
 * weight that any head of any layer gives it. Only the tokens that need outputs have their weights computed.
 */
export function attentionReader(model: GeneralExecutor, length: number): Executor {
  const result = (batch: Batch) =>
    batch.once("most", () => Tensor.zeros([batch.sizes.outputs, length], { device: model.device }));
  const observer: Observer = {
    result,
    onAttention(block, queries, keyPages, batch) {
      if (batch.sizes.outputs === 0 || !seesAll(block, length)) return;
      const most = max(weightsOf(block, queries, keyPages, batch), 0).values.slice(1, 0, length);
      const out = result(batch).slice(1, 0, most.shape[1]);
      maximum(out, most, { out });
    },
  };
  return withChanges(model, {
    vocabularySize: length,
    maxContext: length,
    step: (segments) => model.step(segments, observer),
  });
}
