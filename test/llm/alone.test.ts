// How the scheduler uses the megakernel, which a stand-in plays.
import { setImmediate } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { collect, failure, useFolders, writeTokenizer } from "./models.js";
import { bytes, constraintOf, hashed, scripted } from "./scripted-executor.js";

const tokenizer = await Tokenizer.read(writeTokenizer(useFolders()()));
const PROMPT = randomTokens(20, 256);
/** No token comes twice, so prompt lookup finds nothing. */
const counting = (tokens: number[]) => tokens.length % 250;

describe.each([
  ["of attention only", 0],
  ["with a recurrent state", 8],
])("a lone sequence of a model %s", (_, slots) => {
  function start(script = hashed, { solo = {}, ...settings } = {}) {
    const log = [];
    const { runner, executor } = scripted(script, { slots, tokenizer, solo: { ...solo, log }, ...settings });
    const answer = (prompt, options = {}, guidance = {}) =>
      collect(runner.generate(prompt, { maxTokens: 9, ...options }, guidance));
    return { runner, executor, answer, log };
  }

  test("decodes in one launch from the prompt's last token, whether or not the rest was cached", async () => {
    const { answer, log } = start(counting);
    const options = { minP: 0.1, temperature: 0, presencePenalty: 0, logitBias: {} };
    const [first, again] = [await answer(PROMPT, options), await answer(PROMPT, options)];
    expect(log).toEqual(["step 19", "decode 9", "decode 9"]);
    expect(again).toMatchObject({ ids: first.ids, reusedTokens: 19, generatedTokens: 9, reason: "length" });
  });

  test.each([
    [{ logprobs: 2 }],
    [{ minP: 0.1, seed: 1 }],
    [{ presencePenalty: 2 }],
    [{ logitBias: { 5: 7 } }],
    [{}, () => constraintOf(async (accepted) => [accepted.length, 100])],
  ])("takes a launch for each token with %j", async (options, constraint = undefined) => {
    const { answer, log } = start();
    const batched = scripted(hashed).runner.generate(PROMPT, { ...options, maxTokens: 9 }, { constraint });
    expect((await answer(PROMPT, { ...options, speculate: false }, { constraint })).ids).toEqual(
      (await collect(batched)).ids,
    );
    expect(log).toEqual(["step 19", ...Array(9).fill("logits 1")]);
  });

  test("joins a batch when another call comes, and leaves it afterwards", async () => {
    const { runner, answer, log } = start(counting);
    const long = runner.generate(PROMPT, { maxTokens: 40 });
    for (let read = 0; read < 3; read++) await long.next();
    expect((await answer([7], { maxTokens: 2 })).ids).toEqual([1, 2]);
    expect((await collect(long)).ids).toEqual(Array.from({ length: 37 }, (_, at) => 23 + at));
    expect(log.join()).toMatch(/^step 19,decode 40,step 1\+1,step 1\+1,(logits 1,)?decode 3\d$/);
  });

  test("is not paused for a call that has to wait", async () => {
    const { answer, log } = start(counting, { sequences: 1 });
    const first = answer([1], { maxTokens: 30 });
    while (log.length === 0) await setImmediate();
    await Promise.all([first, answer([2])]);
    expect(log).toEqual(["decode 30", "decode 9"]);
  });

  test("copies from the prompt, ends at a stop string, and leaves a cache that the next turn can use", async () => {
    const text = bytes("The quick brown fox jumps over 12 lazy dogs. ");
    const { answer, executor } = start((tokens) => text[tokens.length % text.length]);
    const copy = await answer(text, { maxTokens: 200, stop: "lazy" });
    expect(copy).toMatchObject({ text: "The quick brown fox jumps over 12 ", stopString: "lazy" });
    expect(copy.acceptedTokens).toBeGreaterThan(20);
    expect(executor.steps).toBeLessThan(copy.generatedTokens + 5);
    expect((await answer([...text, ...text])).reusedTokens).toBeGreaterThan(text.length + 36);
  });

  test.each([
    ["verifies the MTP head's drafts", { predicting: counting }, [141, 141]],
    ["backs off from an MTP head that is always wrong", { predicting: () => 0 }, [18, 0]],
    ["drafts nothing on a GPU that cannot verify", { predicting: counting, verifies: false }, [0, 0]],
  ])("%s", async (_, solo, counts) => {
    const { ids, draftedTokens, acceptedTokens } = await start(counting, { solo }).answer([0], {
      maxTokens: 193,
    });
    expect(ids).toEqual(ids.map((_, at) => at + 1));
    expect([draftedTokens, acceptedTokens]).toEqual(counts);
  });

  test("stops within two steps of an abort, and holds nothing", async () => {
    const { runner, executor } = start(counting);
    const abort = new AbortController();
    const generation = runner.generate([1], { signal: abort.signal });
    await generation.next();
    const { steps } = executor;
    abort.abort();
    await expect(collect(generation)).rejects.toMatchObject(failure("ABORTED"));
    expect(executor.steps).toBeLessThanOrEqual(steps + 2);
    expect(runner.activity).toMatchObject({ running: 0, pagesInUse: 0, pagesCached: 1 });
  });

  test("fails on logits that are not finite, and its pages are not kept", async () => {
    const { runner, answer } = start((tokens) => hashed(tokens).fill(NaN, tokens.length > 5 ? 0 : 300));
    await expect(answer([1])).rejects.toMatchObject(failure("KERNEL_FAILED", "position 5 are not finite"));
    expect(runner.activity).toMatchObject({ pagesInUse: 0, pagesCached: 0 });
  });

  test("evicts little of the cache for an answer that may fill the context", async () => {
    const { answer } = start(counting, { pages: 63, solo: { maxSteps: 1000 } });
    const earlier = randomTokens(600, 256, 2);
    await answer(earlier);
    await answer([1], { maxTokens: Infinity, stopTokens: [5] });
    expect((await answer(earlier)).reusedTokens).toBe(599);
  });
});
