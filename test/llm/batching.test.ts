// The scheduler over the general executor.
import { memoryStats, type DeviceName } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { describe, expect, test } from "vitest";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { collect, failure, tinyHybrid, tinyLlama, useFolders, writeTokenizer } from "./models.js";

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

    test("gives the likeliest tokens to an answer that others join and leave", async () => {
      using model = await loadModel(await writeRandomModel(folder(), config), {
        device,
        sequences: 4,
        maxContext: 1024,
      });
      // A prompt that repeats invites drafts.
      const prompt = [1, 2, 3].flatMap(() => randomTokens(25, 256));
      const [ids, others] = [[], []];
      const visit = async (seed: number) =>
        collect(model.generate(randomTokens(70, 256, seed), { maxTokens: 10 * seed, stopTokens: [] }));
      for await (const { id } of model.generate(prompt, { maxTokens: 900, stopTokens: [] }))
        if (ids.push(id) % 200 === 5) others.push(visit(others.length + 1));
      await Promise.all(others);
      const scored = model.generate([...prompt, ...ids], { maxTokens: 0, promptLogprobs: 1 });
      await collect(scored);
      const gaps = scored.promptLogprobs.slice(-900).map(({ logprob, top }) => top[0].logprob - logprob);
      expect(Math.max(...gaps)).toBeLessThan(tolerance);
    });

    test("keeps answers to their schemas, in a batch and alone with drafts", async () => {
      const path = writeTokenizer(await writeRandomModel(folder(), config));
      using model = await loadModel(path, { device, sequences: 4, maxContext: 512 });
      const chat = async (count: number) => {
        const words = ["the first of two choices", "the second choice"];
        const schema = { type: "array", items: { enum: words }, minItems: count, maxItems: count };
        const answer = await collect(
          model.chat([{ role: "user", content: "Hi" }], { schema, temperature: 1, seed: count }),
        );
        expect(JSON.parse(answer.text).map((word) => words.includes(word))).toEqual(Array(count).fill(true));
        return answer;
      };
      await Promise.all([3, 4, 5].map(chat));
      expect((await chat(12)).acceptedTokens).toBeGreaterThan(20);
    });

    const calls = device === "cpu" ? 200 : 10_000;
    test(`holds the same memory after ${calls} calls`, async () => {
      using model = await loadModel(await writeModel(config), { device, sequences: 64, maxContext: 64 });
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
      await run(calls / 10);
      const before = memoryStats(device);
      await run(calls);
      const after = memoryStats(device);
      expect(after.liveBytes).toBeLessThanOrEqual(before.liveBytes);
      expect(after.cachedBytes - before.cachedBytes).toBeLessThanOrEqual(2 ** 21);
    });
  });
});
