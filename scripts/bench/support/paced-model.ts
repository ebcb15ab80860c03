/** A model that needs no GPU: SmolLM2's real tokenizer and template, with tokens that come by the clock. */
import { setTimeout } from "node:timers/promises";
import { loadTokenizer } from "node-kernels/llm";
import { Model } from "../../../lib/llm/model.js";
import { Runner } from "../../../lib/llm/runner/runner.js";
import type { Backend } from "../../../lib/llm/scheduler/job.js";

const TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TRAITS = { device: "cpu", dtype: "float32", vocabularySize: 49_152, maxContext: 8192, pageSize: 64 };
const TEXT =
  "The keeper climbed the stairs at dusk, as he had for 31 years, and lit the lamp. “Steady,” he said.\n";

/** What an H100 takes for a short prompt of SmolLM2-135M. */
const PREFILL_MS = 3;

/** Each of up to `sequences` answers gets a token every `stepMs`. */
export async function pacedModel(sequences: number, stepMs: number): Promise<Model> {
  const tokenizer = await loadTokenizer(TOKENIZER);
  const ids = tokenizer.encode(TEXT);
  // All answers share one timer, as they would share a batch's step.
  let tick: Promise<void> | undefined;
  const nextTick = () => (tick ??= setTimeout(1).then(() => (tick = undefined)));
  const backend: Backend = {
    sequences,
    occupancy: { running: 0, pages: 0, pagesInUse: 0, pagesCached: 0, preemptions: 0 },
    async run(job) {
      job.onStart?.();
      const start = performance.now() + PREFILL_MS;
      for (let made = 0, goesOn = true; goesOn; made++) {
        while (performance.now() < start + made * stepMs) await nextTick();
        job.signal.throwIfAborted();
        goesOn = job.answer!.onToken({ id: ids[made % ids.length]! });
      }
      return { reusedTokens: 0, draftedTokens: 0, acceptedTokens: 0 };
    },
    dispose() {},
  };
  // The constructor is private, since the library has no such backend.
  return new Model(Reflect.construct(Runner, [backend, TRAITS, tokenizer, { stopTokens: [] }]) as Runner);
}
