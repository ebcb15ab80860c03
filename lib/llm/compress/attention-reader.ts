/** Makes a model give attention weights in place of logits, so that the scheduler runs and caches it like any other. */
import { add, indexSelect, matmul, max, maximum, mul, softmax } from "../../ops/index.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Batch } from "../executor/batch.js";
import { withChanges, type Executor, type Segment } from "../executor/executor.js";
import type { GeneralExecutor } from "../executor/general.js";
import type { Attention } from "../spec/spec.js";

/** Whether a layer's queries see every one of `length` keys. */
export const seesAll = ({ window = Infinity }: Attention, length: number): boolean => window >= length;

/**
 * Runs one sequence at a time, of at most `length` tokens. A token's output has a value for each position: the most
 * weight that any head of any layer gives it. Only the tokens that need outputs have their weights computed.
 */
export function attentionReader(model: GeneralExecutor, length: number): Executor {
  async function step(segments: readonly Segment[]): Promise<Tensor<"float32">> {
    const { position, tokens, outputs } = segments[0]!;
    const [keys, device] = [position + tokens.length, model.device];
    const hidden = new Float32Array(outputs * keys);
    for (let row = 1; row <= outputs; row++) hidden.fill(-Infinity, row * keys - (outputs - row), row * keys);
    using mask = model.run(() => keep(Tensor.from(hidden, { shape: [outputs, keys], device })));
    using most = model.run(() => keep(Tensor.zeros([outputs, length], { device })));

    function onAttention(block: Attention, queries: Tensor, keyPages: Tensor, batch: Batch) {
      if (outputs === 0 || !seesAll(block, length)) return;
      const { kvHeads, headSize, scale } = block;
      const byHead = (rows: Tensor) => rows.to("float32").transpose(0, 1).contiguous();
      const cached = indexSelect(keyPages, 0, batch.pageTable.select(0, 0)).reshape([-1, kvHeads, headSize]);
      const asking = byHead(queries.slice(0, tokens.length - outputs)).reshape([kvHeads, -1, headSize]);
      const scores = matmul(mul(asking, scale), byHead(cached.slice(0, 0, keys)).transpose(1, 2));
      const weights = softmax(add(scores.reshape([-1, outputs, keys]), mask), -1);
      const out = most.slice(1, 0, keys);
      maximum(out, max(weights, 0).values, { out });
    }
    (await model.step([{ ...segments[0]!, outputs: 0 }], { onAttention })).dispose();
    return model.run(() => keep(most.clone()));
  }
  return withChanges(model, { vocabularySize: length, maxContext: length, step });
}
