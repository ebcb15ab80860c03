// The scheduler over the general executor.
import { memoryStats, type DeviceName } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { describe, expect, test } from "vitest";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { collect, failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";

const POISON = 299;
const folder = useFolders();

/** One token's embedding is NaN. */
const writeModel = (config) =>
  writeRandomModel(folder(), config, {
    edit(tensors) {
      const name = Object.keys(tensors).find((name) => name.endsWith("embed_tokens.weight"));
      (tensors[name] = tensors[name].clone()).select(0, POISON).fill(NaN);
    },
  });

async function scoredAnswer(model, prompt: number[], seed: number) {
  const options = {
    maxTokens: 30,
    stopTokens: [],
    temperature: 1,
    seed,
    logprobs: 0,
    logitBias: { [POISON]: -100 },
  };
  const logprobs = [];
  const generation = model.generate(prompt, options);
  for await (const token of generation) logprobs.push(token.logprobs);
  return { logprobs, ...generation.summary };
}

describeEachDevice("batching", (device: DeviceName) => {
  const tolerance = device === "cpu" ? 1e-4 : 0.1;

  describe.each([
    ["of attention only", tinyLlama()],
    ["with DeltaNet layers", tinyHybrid()],
  ])("a model %s", (_, config) => {
    test("gives each answer the probabilities that it has alone, in pages and slots that held NaN", async () => {
      using model = await loadModel(await writeModel(config), { device, sequences: 3, maxContext: 128 });
      const shared = randomTokens(45, 256);
      const prompts = [1, 2, 3, 4, 5, 6].flatMap((seed) => [
        seed % 2 ? shared : [...shared.slice(0, 7 * seed), ...randomTokens(9 * seed, 256, seed)],
        [...shared.slice(0, 6 * seed), POISON, ...randomTokens(80, 256, seed)],
      ]);
      const results = await Promise.allSettled(
        prompts.map((prompt, seed) => scoredAnswer(model, prompt, seed)),
      );
      expect(results.some(({ value }) => value?.reusedTokens > 0)).toBe(true);

      for (const [index, { value, reason }] of results.entries()) {
        const prompt = prompts[index];
        if (prompt.includes(POISON)) {
          expect(reason).toMatchObject(failure("KERNEL_FAILED", "not finite"));
          continue;
        }
        expect(reason).toBeUndefined();
        const alone = model.generate([...prompt, ...value.logprobs.map(({ id }) => id)], {
          maxTokens: 0,
          promptLogprobs: 0,
        });
        await collect(alone);
        const errors = alone.promptLogprobs
          .slice(-30)
          .map(({ logprob }, at) => Math.abs(logprob - value.logprobs[at].logprob));
        expect(Math.max(...errors)).toBeLessThan(tolerance);
      }
    });

    const calls = device === "cpu" ? 200 : 10_000;
    test(`holds the same memory after ${calls} calls`, async () => {
      using model = await loadModel(await writeModel(config), { device, sequences: 16, maxContext: 64 });
      const run = (length: number) =>
        Promise.all(
          Array.from({ length }, (_, seed) =>
            collect(
              model.generate(randomTokens(1 + (seed % 20), 256, seed + 1), {
                maxTokens: 2,
                logitBias: { [POISON]: -100 },
              }),
            ),
          ),
        );
      await run(32);
      const before = memoryStats(device).liveBytes;
      await run(calls);
      expect(memoryStats(device).liveBytes).toBeLessThanOrEqual(before);
    });
  });
});
