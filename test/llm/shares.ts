import { openExecutor } from "../../lib/llm/executor/open-executor.js";
import { findModel } from "../../lib/llm/find-model.js";
import { shareOf, vocabularySpan } from "../../lib/llm/parallel/share.js";
import { checkWeights } from "../../lib/llm/spec/check-weights.js";
import { add } from "../../lib/ops/index.js";
import { keep } from "../../lib/runtime/tensor/scope.js";

/**
 * The logits of a model that is split over `size` ranks, all on the CPU of this process. A forward pass cannot wait for
 * the other ranks here, so the passes are repeated, and each round settles one more all-reduce.
 */
export async function splitLogits(path: string, size: number, tokens: number[], maxContext?: number) {
  const found = await findModel(path, { maxContext }, async () => undefined);
  const weights = await found.openWeights();
  const whole = checkWeights(found.spec, weights);
  const executors = [];
  const sums = [];
  try {
    for (let rank = 0; rank < size; rank++) {
      const { spec, source } = shareOf(whole, weights, { rank, size });
      executors.push((await openExecutor(spec, source, "cpu", 1, () => undefined)).executor);
    }
    const logits = new Float32Array(whole.vocabulary);
    const pages = Array.from({ length: Math.ceil(tokens.length / executors[0].pageSize) }, (_, page) => page);
    for (let round = 0; round <= 2 * whole.layers.length; round++) {
      for (const [rank, executor] of executors.entries()) {
        let call = 0;
        executor.allReduce = (partial) => {
          if (call < round) partial.copyFrom(sums[call]);
          else if (call === round && rank === 0) sums.push(keep(partial.clone()));
          else if (call === round) add(sums[call], partial, { out: sums[call] });
          call++;
        };
        using own = await executor.step([{ tokens, position: 0, pages, slot: 0, outputs: 1 }]);
        logits.set(await own.toArray(), vocabularySpan(whole.vocabulary, { rank, size })[0]);
      }
    }
    return logits;
  } finally {
    for (const owned of [...executors, ...sums]) owned.dispose();
    await weights.close();
  }
}
