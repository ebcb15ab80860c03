import { setImmediate } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Model } from "../../lib/llm/model.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { scope } from "../../lib/runtime/tensor/scope.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { collect, failure, useFolders, writeTokenizer } from "./models.js";
import { bytes, constraintOf, hashed, replying, scripted } from "./scripted-executor.js";

const tokenizer = await Tokenizer.read(writeTokenizer(useFolders()()));
const promptOf = (length: number, seed = 1) => randomTokens(length, 256, seed);
const IDLE = { running: 0, waiting: 0, pagesInUse: 0 };
const KINDS = [
  ["attention only", 0],
  ["a recurrent state", 16],
] as const;

function start(settings = {}, script = hashed) {
  const { runner, executor } = scripted(script, settings);
  const answer = (prompt, options = {}, guidance = {}) =>
    collect(runner.generate(prompt, { maxTokens: 5, speculate: false, ...options }, guidance));
  return { runner, executor, answer };
}
const alone = async (prompt, options = {}, guidance = {}) =>
  (await start().answer(prompt, options, guidance)).ids;

function deferred() {
  let resolve;
  return Object.assign(new Promise<number[]>((given) => (resolve = given)), { resolve });
}

describe("batching", () => {
  test("answers chats in the same steps", async () => {
    const { runner, executor } = scripted(replying("Hello there"), { tokenizer });
    const model = new Model(runner);
    const options = { templateVariables: { opening: "" }, cacheKey: "a" };
    const answers = ["Hi", "Hey"].map((content) => collect(model.chat([{ role: "user", content }], options)));
    for (const answer of await Promise.all(answers))
      expect(answer).toMatchObject({ text: "Hello there", reason: "stop" });
    expect(executor.steps).toBe(12);
  });

  test("runs `sequences` calls at once, in the order that they came", async () => {
    const { runner, executor, answer } = start({ sequences: 2 });
    const seen = [];
    executor.beforeStep = () => seen.push(runner.activity);
    const order = [];
    await Promise.all([1, 2, 3, 4, 5].map((seed) => answer(promptOf(20, seed)).then(() => order.push(seed))));
    expect(order).toEqual([1, 2, 3, 4, 5]);
    expect(seen[0]).toMatchObject({ running: 2, waiting: 3, pagesInUse: 4 });
    expect(runner.activity).toMatchObject({ ...IDLE, pagesCached: 10 });
  });

  test.each([
    ["a quick device", 0.01, [1000, 1500]],
    ["a slow one", 5, [32, 32]],
  ])(
    "sizes the chunks of a long prompt to keep a decoding call going, on %s",
    async (_, tokenMs, [least, most]) => {
      let now = 0;
      const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
      onTestFinished(() => clock.mockRestore());
      const { executor, answer } = start({ maxContext: 8000, stepTokens: 4096 }, () => 1);
      const chunks = [];
      let long;
      executor.beforeStep = (segments) => {
        now += 2 + tokenMs * segments.reduce((sum, { tokens }) => sum + tokens.length, 0);
        if (executor.steps === 3) long = answer(promptOf(7000, 2), { maxTokens: 1 });
        if (segments.length > 1) chunks.push(segments[1].tokens.length);
      };
      await answer([1], { maxTokens: 250 });
      await long;
      expect(executor.steps).toBe(250);
      expect(Math.max(...chunks)).toBeGreaterThanOrEqual(least);
      expect(Math.max(...chunks)).toBeLessThanOrEqual(most);
    },
  );

  test("keeps a GPU's steps under 25 ms while a prompt's attention grows, and after one slow step", async () => {
    let now = 0;
    const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
    onTestFinished(() => clock.mockRestore());
    const { executor, answer } = start({ maxContext: 9000, stepTokens: 8192, runsAhead: true }, () => 1);
    const times = [];
    let long;
    // The device ends each step while the host enqueues the next.
    executor.beforeStep = (segments) => {
      now += times.at(-1) ?? 0;
      const costs = segments.map(
        ({ tokens: { length }, position }) => length * (0.004 + (position + length / 2) / 3e6),
      );
      times.push(executor.steps === 8 ? 24 : costs.reduce((sum, cost) => sum + cost, 1.6));
      if (executor.steps === 8) long = answer(promptOf(8192, 2), { maxTokens: 1 });
    };
    await answer([1], { maxTokens: 20 });
    await long;
    expect(times.length).toBe(20);
    expect(Math.max(...times)).toBeLessThan(25);
  });

  test("enqueues each step before it reads the tokens of the last, and none past `maxTokens`", async () => {
    const { executor, answer } = start({ runsAhead: true });
    const inputs = [];
    executor.beforeStep = (segments) => inputs.push(segments.map(({ tokens }) => tokens[0]));
    const answers = await Promise.all([answer([7], { maxTokens: 2 }), answer([8], { maxTokens: 4 })]);
    expect(inputs).toEqual([[7, 8], [~0, ~1], [~1], [~0]]);
    expect(answers[1].ids).toEqual(await alone([8], { maxTokens: 4 }));
  });

  test("lets the event loop turn between steps", async () => {
    const { executor, answer } = start();
    const answering = answer([1], { maxTokens: 50 });
    const seen = new Set();
    while (executor.steps < 50) seen.add(await setImmediate(executor.steps));
    await answering;
    expect(seen.size).toBe(50);
  });

  test.each(KINDS)("recomputes a call when the pages run out, with %s", async (_, slots) => {
    const { runner, answer } = start({ maxContext: 64, pages: 4, slots });
    const options = { maxTokens: Infinity, temperature: 1, seed: 3 };
    const prompts = [promptOf(5, 1), promptOf(5, 2)];
    const answers = await Promise.all(prompts.map((prompt) => answer(prompt, options)));
    expect(runner.activity.preemptions).toBeGreaterThan(0);
    for (const [index, prompt] of prompts.entries())
      expect(answers[index]).toMatchObject({
        reason: "context",
        ids: await alone(prompt, { ...options, maxTokens: 60 }),
      });
  });
});

describe("the prefix cache", () => {
  test("reuses a prefix to the token, and leaves the rest of it cached", async () => {
    const { answer } = start();
    const prompt = promptOf(50);
    await answer(prompt);
    for (const length of [1, 16, 21, 49]) {
      const other = [...prompt.slice(0, length), 290, 291];
      expect(await answer(other)).toMatchObject({ reusedTokens: length, ids: await alone(other) });
    }
    expect((await answer(prompt)).reusedTokens).toBe(49);
  });

  test("reuses a recurrent state from the end of a turn or of an answer, with two slots", async () => {
    const { answer } = start({ slots: 2, sequences: 1, maxContext: 96, pages: 6 });
    const prompt = promptOf(50);
    for (const reusedTokens of [0, 43, 43])
      expect(await answer(prompt, {}, { stable: 43 })).toMatchObject({ reusedTokens });
    const next = [...prompt.slice(0, 43), ...promptOf(20, 2)];
    const { ids, reusedTokens } = await answer(next);
    expect(reusedTokens).toBe(43);
    expect((await answer([...next, ...ids, 7])).reusedTokens).toBe(67);
    expect((await answer(next.slice(0, 30))).reusedTokens).toBe(0);
  });

  test.each(KINDS)("evicts the conversation that was used longest ago, with %s", async (_, slots) => {
    const { answer } = start({ maxContext: 32, pages: 6, slots });
    const reused = [];
    for (const seed of [1, 2, 3, 1, 4, 1, 2])
      reused.push((await answer(promptOf(17, seed), { maxTokens: 1 })).reusedTokens);
    expect(reused).toEqual([0, 0, 0, 16, 0, 16, 0]);
  });

  test.each(KINDS)("prefills equal prompts that come together once, with %s", async (_, slots) => {
    const { executor, answer } = start({ slots, sequences: 8 });
    const prompt = promptOf(600);
    const optionsOf = (seed: number) => ({ temperature: 2, seed });
    const answers = await Promise.all(
      [1, 2, 3, 4, 5, 6, 7, 8].map((seed) => answer(prompt, optionsOf(seed))),
    );
    expect(executor.computedTokens).toBe(599 + 8 * 5);
    expect(answers[7].ids).toEqual(await alone(prompt, optionsOf(8)));
  });

  test("is shared only under one key, and not across a reset", async () => {
    const { runner, answer } = start();
    const reused = async (...keys) =>
      (await Promise.all(keys.map((cacheKey) => answer(promptOf(40), { cacheKey })))).map(
        (a) => a.reusedTokens,
      );
    expect(await reused("a", "b", undefined, "\ud800", "\ud801")).toEqual([0, 0, 0, 0, 0]);
    expect(await reused("a", "b", "c")).toEqual([39, 39, 0]);
    const earlier = reused("d");
    runner.reset();
    expect([await reused("a", "d"), await earlier]).toEqual([[0, 0], [0]]);
  });
});

describe("logits and logprobs", () => {
  test.each([0, 2])("of the prompt come before %i tokens, even if it is cached", async (maxTokens) => {
    const { runner, answer } = start({ stepTokens: 7 });
    const prompt = promptOf(30);
    await answer(prompt);
    const generation = runner.generate(prompt, { maxTokens, promptLogprobs: 1, logprobs: 0 });
    const { value } = await generation.next();
    const logprobOf = (before: number[], id: number) => {
      const logits = hashed(before);
      return expect.closeTo(
        logits[id] - Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0)),
        5,
      );
    };
    expect(generation.promptLogprobs).toMatchObject(
      prompt.slice(1).map((id, at) => ({ id, logprob: logprobOf(prompt.slice(0, at + 1), id), top: [{}] })),
    );
    if (maxTokens > 0)
      expect(value.logprobs).toEqual({ id: value.id, logprob: logprobOf(prompt, value.id), top: [] });
    expect(await runner.logits(prompt)).toEqual(hashed(prompt));
  });

  test("of a long prompt are computed a few rows at a time", async () => {
    const { executor, answer } = start({ vocabularySize: 2 ** 18 }, () => 1);
    const rows = [];
    executor.beforeStep = (segments) => rows.push(segments.reduce((sum, { outputs }) => sum + outputs, 0));
    await Promise.all([1, 2].map((seed) => answer(promptOf(40, seed), { maxTokens: 0, promptLogprobs: 0 })));
    expect(Math.max(...rows)).toBe(16);
  });
});

describe("a constraint", () => {
  test("holds up no other call while it is made, or while it computes a mask", async () => {
    const { runner, answer } = start();
    const [made, mask] = [deferred(), deferred()];
    const constraint = constraintOf((accepted) => (accepted.length === 2 ? mask : [5]));
    const slow = answer([1], {}, { constraint: () => made });
    await answer([2]);
    made.resolve(constraint);
    await answer([3], { maxTokens: 20 });
    expect(runner.activity.running).toBe(1);
    mask.resolve([6]);
    expect((await slow).ids).toEqual([5, 5, 6, 5, 5]);
    expect(constraint).toMatchObject({ accepted: [5, 5, 6, 5, 5], disposals: 1 });
  });

  test("keeps its logits while it waits, though the scope of the call that began the batch ends", async () => {
    const { answer } = start();
    const mask = deferred();
    const constraint = constraintOf((accepted) => (accepted.length === 2 ? mask : [5]));
    const first = scope(async () => await answer([2], { maxTokens: 20 }));
    const slow = answer([1], {}, { constraint: () => constraint });
    await first;
    mask.resolve([6]);
    expect((await slow).ids).toEqual([5, 5, 6, 5, 5]);
  });

  test("whose first mask comes late does not end the answer before the prompt's logprobs are read", async () => {
    const { runner, executor, answer } = start({ runsAhead: true });
    const mask = deferred();
    let isScored = false;
    executor.beforeStep = async (segments) => {
      if (isScored) mask.resolve([6]);
      isScored ||= segments.some(({ outputs }) => outputs > 1);
      await setImmediate();
    };
    const constraint = () => constraintOf(() => mask);
    const scored = runner.generate(promptOf(8), { maxTokens: 1, promptLogprobs: 0 }, { constraint });
    await Promise.all([answer([2], { maxTokens: 20 }), collect(scored)]);
    expect(scored.promptLogprobs).toHaveLength(7);
  });

  test.each(["maker", "mask"])("is disposed of once when an abort overtakes its %s", async (stage) => {
    const { runner, answer } = start();
    const [late, abort] = [deferred(), new AbortController()];
    const constraint = constraintOf(() => late);
    const maker = () => (stage === "maker" ? late.then(() => constraint) : constraint);
    const answering = answer([1], { signal: abort.signal }, { constraint: maker });
    await answer([2]);
    abort.abort();
    await expect(answering).rejects.toMatchObject(failure("ABORTED"));
    late.resolve([5]);
    await setImmediate();
    expect(constraint).toMatchObject({ accepted: [], disposals: 1 });
    expect(runner.activity).toMatchObject(IDLE);
  });
});

describe("speculation", () => {
  const TEXT = bytes("The quick brown fox jumps over 12 lazy dogs. ");
  const looping = (tokens: number[]) => [TEXT[tokens.length % TEXT.length], 63];

  test("copies from the prompt in fewer steps, and stops where it should", async () => {
    const { executor, answer } = start({ tokenizer }, looping);
    const copy = await answer(TEXT, { speculate: true, maxTokens: 100, stop: "lazy" });
    expect(copy.text).toBe("The quick brown fox jumps over 12 ");
    expect(executor.steps).toBe(copy.generatedTokens - copy.acceptedTokens);
    expect(executor.steps).toBeLessThan(16);
  });

  describe("with a block drafter", () => {
    // No token comes twice, so prompt lookup finds nothing.
    const counting = (tokens: number[]) => tokens.length;
    const options = { speculate: true, maxTokens: 241, stopTokens: [] };

    /** The lengths of an answer's drafts. */
    async function draftsOf(settings: object) {
      const lengths: number[] = [];
      const beforeStep = ([{ drafted }]) => drafted && lengths.push(drafted);
      const { ids, acceptedTokens } = await start({ ...settings, beforeStep }, counting).answer([0], options);
      expect(ids).toEqual(ids.map((_, at) => at + 1));
      return { lengths, acceptedTokens };
    }

    test.each([0, 4])("verifies 16 tokens a step on a GPU, with %i slots", async (slots) => {
      const drafts = await draftsOf({ guessing: counting, slots, device: "cuda:0" });
      expect(drafts).toEqual({ lengths: Array(15).fill(15), acceptedTokens: 225 });
    });

    test("on the CPU, drafts whole blocks while they are right, and a few tokens once they are not", async () => {
      const guessing = ({ length }: number[]) => (length < 120 || length % 3 > 0 ? length : 0);
      const { lengths } = await draftsOf({ guessing });
      expect(lengths.slice(0, 4)).toEqual([5, 10, 15, 15]);
      expect(new Set(lengths.slice(-11, -1))).toEqual(new Set([4]));
      // It pays, so it never rests.
      expect(lengths.length).toBeGreaterThan(45);
    });

    test.each([
      ["cpu", [5, 3, 2, 2, 1, 1, 1, 1]],
      ["cuda:0", [15, 15, 15, 15, 15, 15, 15]],
    ])("backs off on %s if it is always wrong", async (device, lengths) => {
      expect(await draftsOf({ guessing: () => 0, device })).toEqual({ lengths, acceptedTokens: 0 });
    });

    test("gives way to a batch, and drafts again once it is alone", async () => {
      const { answer } = start({ guessing: counting }, counting);
      const [short, long] = await Promise.all([
        answer([0], { ...options, maxTokens: 81 }),
        answer([1], options),
      ]);
      expect([short.draftedTokens, long.draftedTokens]).toEqual([0, 149]);
    });
  });

  test("shows a constraint no rejected draft token", async () => {
    const constraint = constraintOf((accepted) => (accepted.length % 11 === 10 ? [63] : TEXT));
    const { ids, draftedTokens, acceptedTokens } = await start({}, looping).answer(
      TEXT,
      { speculate: true, maxTokens: 80 },
      { constraint: () => constraint },
    );
    expect(ids).toEqual(ids.map((_, at) => (at % 11 === 10 ? 63 : TEXT[at % TEXT.length])));
    expect(constraint.accepted).toEqual(ids);
    expect(acceptedTokens).toBeGreaterThan(0);
    expect(draftedTokens).toBeGreaterThan(acceptedTokens);
  });
});

describe("a failure", () => {
  const broken = () => {
    throw new Error("broken");
  };

  test("of one call's logits or constraint leaves the others alone", async () => {
    const { runner, answer } = start({ sequences: 8 }, (tokens) =>
      tokens[0] === 299 && tokens.length > 3 ? hashed(tokens).fill(NaN, 200) : hashed(tokens),
    );
    const constraints = [broken, async () => broken(), () => []].map((allows) => constraintOf(allows));
    const makers = [broken, ...constraints.map((constraint) => () => constraint)];
    const [good, ...bad] = await Promise.allSettled([
      answer([1]),
      answer([299, 1]),
      ...makers.map((constraint) => answer([2], {}, { constraint })),
    ]);
    expect(good.value.ids).toEqual(await alone([1]));
    expect(bad.map(({ reason }) => reason.message)).toEqual([
      expect.stringContaining("position 3 are not finite"),
      ...["broken", "broken", "broken"],
      expect.stringContaining("allows no token"),
    ]);
    expect(constraints.map(({ disposals }) => disposals)).toEqual([1, 1, 1]);
    expect(runner.activity).toMatchObject(IDLE);
    expect((await answer([299, 1], { maxTokens: 1 })).reusedTokens).toBe(0);
  });

  test("of the executor ends the running calls, and the waiting ones start afresh", async () => {
    const { runner, executor, answer } = start({ sequences: 1, slots: 2 });
    executor.beforeStep = () => {
      if (executor.steps !== 3) return;
      executor.steps++;
      broken();
    };
    const [failed, next] = await Promise.allSettled([answer(promptOf(40)), answer(promptOf(40))]);
    expect(failed.reason.message).toBe("broken");
    expect(next.value).toMatchObject({ reusedTokens: 0, ids: await alone(promptOf(40)) });
    expect(runner.activity).toMatchObject(IDLE);
  });

  test("by disposal ends waiting calls at once, and frees the executor after its step", async () => {
    const { runner, executor, answer } = start({ sequences: 1 });
    const [began, held] = [deferred(), deferred()];
    executor.beforeStep = () => (began.resolve(), held);
    const [running, waiting] = [answer([1]), answer([2])];
    await began;
    runner.dispose();
    await expect(waiting).rejects.toMatchObject(failure("DISPOSED"));
    expect(executor.isDisposed).toBe(false);
    held.resolve();
    await expect(running).rejects.toMatchObject(failure("DISPOSED"));
    await setImmediate();
    expect(executor.isDisposed).toBe(true);
  });
});
