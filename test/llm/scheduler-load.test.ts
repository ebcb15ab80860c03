import { setImmediate, setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { memoryStats } from "node-kernels";
import { expect, test } from "vitest";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { collect } from "./models.js";
import { plainChoice, plainLogprobs } from "./plain-sampler.js";
import { constraintOf, hashed, scripted } from "./scripted-executor.js";

const CONTEXT = 64;
const EVEN = Array.from({ length: 128 }, (_, half) => 2 * half);
const IDLE = { running: 0, waiting: 0, pagesInUse: 0 };
const between = (min: number, max: number) => fc.noBias(fc.integer({ min, max }));
const sometimes = (arbitrary) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: 3 }, { arbitrary, weight: 1 });

async function turns(count: number) {
  while (count-- > 0) await setImmediate();
}

const guess = (tokens: number[]) => (tokens.length % 7 ? plainChoice(hashed(tokens), tokens, {}) : 0);

const machines = fc.record({
  pageSize: fc.constantFrom(1, 4, 16, 64),
  runsAhead: fc.boolean(),
  sparePages: between(0, 12),
  sequences: between(1, 6),
  spareSlots: fc.option(between(0, 6), { freq: 2 }),
  stepTokens: fc.constantFrom(3, 20, 256),
  guessing: fc.constantFrom(undefined, guess),
  solo: fc.option(
    fc.record({
      maxSteps: fc.constantFrom(1, 5, 64),
      lag: between(0, 3),
      predicting: fc.constantFrom(undefined, guess),
    }),
    { freq: 2 },
  ),
});

/** Prompts start with part of one of three texts, or of an earlier call's prompt and answer. */
const calls = fc.record({
  source: between(0, 30),
  shared: between(1, CONTEXT),
  tail: fc.array(between(0, 2), { maxLength: 6 }),
  stable: sometimes(between(0, CONTEXT)),
  delay: fc.oneof(between(0, 12), between(0, 60)),
  abortAfter: sometimes(between(0, 25)),
  maskDelay: sometimes(between(0, 5)),
  /** At this token the mask is so late that the sequence is parked. */
  lateAt: between(0, 40),
  options: fc.record({
    maxTokens: between(0, 40),
    temperature: fc.constantFrom(0, 1),
    seed: between(0, 2),
    frequencyPenalty: sometimes(fc.constant(0.1)),
    repetitionPenalty: sometimes(fc.constant(1.25)),
    promptLogprobs: sometimes(fc.constant(0)),
    stopTokens: fc.constantFrom([], [], EVEN.slice(0, 16)),
    cacheKey: fc.constantFrom("a", "a", "b"),
  }),
});

/** The answer with no scheduler and no cache. */
function plainAnswer(prompt: number[], options, isConstrained: boolean) {
  const settings = { ...options, promptLength: prompt.length, allowed: isConstrained ? EVEN : undefined };
  const tokens = [...prompt];
  while (tokens.length < Math.min(prompt.length + options.maxTokens, CONTEXT + 1)) {
    tokens.push(plainChoice(hashed(tokens), tokens, settings));
    if (options.stopTokens.includes(tokens.at(-1))) break;
  }
  return tokens.slice(prompt.length);
}

test("random arrivals, aborts and evictions change no answer, and leave nothing in use", async () => {
  const totals = { preemptions: 0, reused: 0, accepted: 0, aborted: 0, decode: 0, verify: 0, logits: 0 };
  const property = fc.asyncProperty(
    machines,
    fc.array(calls, { minLength: 20, maxLength: 20 }),
    async (machine, calls) => {
      const { sparePages, spareSlots, solo, ...settings } = machine;
      const log = [];
      const { runner, executor } = scripted(hashed, {
        ...settings,
        solo: solo && { ...solo, log },
        maxContext: CONTEXT,
        pages: CONTEXT / machine.pageSize + sparePages,
        slots: spareSlots === null ? 0 : machine.sequences + spareSlots,
      });
      executor.beforeStep = () => turns(executor.steps % 2);
      const texts = [1, 2, 3].map((seed) => randomTokens(CONTEXT, 5, seed));

      async function run({ source, shared, tail, stable, abortAfter, maskDelay, lateAt, options }) {
        const prompt = [...texts[source % texts.length].slice(0, shared), ...tail].slice(0, CONTEXT);
        const expected = plainAnswer(prompt, options, maskDelay !== undefined);
        texts.push([...prompt, ...expected]);
        const abort = new AbortController();
        if (abortAfter !== undefined) void turns(abortAfter).then(() => abort.abort());
        const made =
          maskDelay === undefined
            ? undefined
            : constraintOf(({ length }) =>
                length === lateAt
                  ? setTimeout(8, EVEN)
                  : maskDelay
                    ? turns(maskDelay).then(() => EVEN)
                    : EVEN,
              );
        const generation = runner.generate(
          prompt,
          { ...options, signal: abort.signal },
          { stable, constraint: made && (() => made) },
        );
        const answer = await collect(generation).catch((error) => {
          if (!abort.signal.aborted || error.code !== "ABORTED") throw error;
        });
        if (!answer) return totals.aborted++;
        expect(answer.ids).toEqual(expected);
        if (made) expect(made).toMatchObject({ accepted: expected, disposals: 1 });
        if (options.promptLogprobs !== undefined) {
          const scores = prompt
            .slice(1)
            .map((id, at) => plainLogprobs(hashed(prompt.slice(0, at + 1)), id, 0));
          expect(generation.promptLogprobs).toEqual(scores);
        }
        totals.reused += answer.reusedTokens;
        totals.accepted += answer.acceptedTokens;
      }

      let delay = 0;
      await Promise.all(calls.map((call) => turns((delay += call.delay)).then(() => run(call))));
      // A full context takes the pages that any leak would lack, after the aborted calls have gone.
      await runner.logits(randomTokens(CONTEXT, 256));
      expect(runner.activity).toMatchObject(IDLE);
      totals.preemptions += runner.activity.preemptions;
      for (const [kind] of log.map((line) => line.split(" "))) if (kind in totals) totals[kind]++;
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 100, endOnFailure: true });
  expect(Math.min(...Object.values(totals)), JSON.stringify(totals)).toBeGreaterThan(50);
});

test.each([0, 24])("memory stays flat over 10,000 calls, with %i slots", async (slots) => {
  setFlagsFromString("--expose-gc");
  const gc = runInNewContext("gc");
  const { runner } = scripted((tokens) => tokens.length, {
    maxContext: CONTEXT,
    pages: 40,
    sequences: 8,
    slots,
    runsAhead: slots > 0,
  });
  const { signal } = new AbortController();
  let count = 0;
  async function memoryAfter(calls: number) {
    const client = async () => {
      while (count < calls) {
        const id = ++count;
        const options = { maxTokens: 4, cacheKey: id % 2 ? `user ${id}` : "shared", signal };
        for await (const token of runner.generate(randomTokens(20, 256, id), options))
          if (token.id === 20 + (id % 5)) break;
      }
    };
    await Promise.all(Array.from({ length: 10 }, client));
    await turns(3);
    gc();
    return process.memoryUsage().heapUsed + memoryStats("cpu").liveBytes;
  }
  const before = await memoryAfter(2000);
  // Under 50 bytes a call, which is less than one cache key.
  expect((await memoryAfter(10_000)) - before).toBeLessThan(400_000);
  expect(runner.activity).toMatchObject(IDLE);
});
