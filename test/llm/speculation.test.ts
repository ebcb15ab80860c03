import fc from "fast-check";
import { loadModel } from "node-kernels/llm";
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { canScreen, CompactHead } from "../../lib/llm/engine/compact-head.js";
import { Decoder } from "../../lib/llm/engine/decoder.js";
import { PromptLookup } from "../../lib/llm/scheduler/prompt-lookup.js";
import { Speculation } from "../../lib/llm/scheduler/speculation.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeGpu } from "../support/gpu.js";
import { CASES } from "./cases.js";
import { canVerify } from "./gpu-limits.js";
import { collect, failure, tinyHybrid, useFolders } from "./models.js";

describe("prompt lookup", () => {
  const propose = (tokens: number[], count: number, lookup = new PromptLookup()) =>
    lookup.hasGuess(tokens) ? lookup.propose(tokens, count).guesses : [];

  test("continues the longest match, and past the end of the text", () => {
    expect(propose([9, 0, 1, 2, 3, 4, 5, 8, 0, 1, 2, 3, 4, 6, 9, 0, 1, 2, 3, 4], 2)).toEqual([5, 8]);
    expect(propose([1, 2, 1, 2, 1, 2, 1, 2], 5)).toEqual([1, 2, 1, 2, 1]);
    expect(propose([0, 0, 0, 0, 0], 3)).toEqual([]);
  });

  test("takes a copy up again one token after an edit", () => {
    const [lookup, text] = [new PromptLookup(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 1, 2, 3, 4, 5]];
    expect(propose(text, 5, lookup)).toEqual([6, 7, 8, 9, 10]);
    text.push(6, 7, 8, 50, 51);
    expect(propose(text, 2, lookup)).toEqual([]);
    text.push(11);
    expect(propose(text, 2, lookup)).toEqual([12, 13]);
    expect(propose(text, 2)).toEqual([]);
  });

  test("first guesses just when the last five tokens have come before, however the text arrived", () => {
    const property = fc.property(fc.array(fc.nat(1), { maxLength: 40, size: "max" }), (text) => {
      const lookup = new PromptLookup();
      for (let length = 1; length <= text.length; length++) {
        const tokens = text.slice(0, length);
        const [draft, end] = [propose(tokens, 1), tokens.slice(-5).join("")];
        expect(lookup.hasGuess(tokens)).toBe(tokens.slice(0, -1).join("").includes(end));
        if (draft.length > 0) expect(tokens.join("")).toContain(end + draft[0]);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 30 });
  });
});

describe("speculation", () => {
  const always = (token: number, cost = 0) => ({
    hasGuess: () => true,
    propose: (_, count) => ({ guesses: Array(count).fill(token), cost }),
  });
  const speculate = (...drafters) => new Speculation(drafters, Int32Array.of(1));

  /** The plain tokens that go before each draft, given how many results each has. */
  async function restsBefore(speculation: Speculation, outcomes: number[]) {
    const rests = [];
    for (const results of outcomes) {
      let rest = 0;
      for (; (await speculation.draft(4)).length === 0; rest++) speculation.add(1);
      rests.push(rest);
      speculation.record(results);
    }
    return rests;
  }

  test("drafts whole steps that fit", async () => {
    const drafts = await Promise.all([0, 3, 4, 7, 8, 1000].map((room) => speculate(always(1)).draft(room)));
    expect(drafts.map(({ length }) => length)).toEqual([0, 0, 3, 3, 7, 127]);
  });

  test("rests ever longer once wrong guesses have spent what right ones saved", async () => {
    const speculation = speculate(always(1));
    expect(await restsBefore(speculation, Array(9).fill(1))).toEqual([0, 0, 0, 8, 16, 32, 64, 128, 128]);
    expect(await restsBefore(speculation, [4, 1, 1, 1, 1])).toEqual([128, 0, 0, 0, 8]);
    expect(speculation).toMatchObject({ draftedTokens: 42, acceptedTokens: 3 });
  });

  test("counts the cost of making a draft, and turns to the next drafter meanwhile", async () => {
    const speculation = speculate(always(1, 5), always(2));
    expect(await speculation.draft(4)).toEqual([1, 1, 1]);
    speculation.record(4);
    expect(await speculation.draft(4)).toEqual([2, 2, 2]);
  });
});

const { decode } = Decoder.prototype;
const ANSWER = 300;
/** Every place in a step, and past the end of a draft. */
const WRONG_GUESSES = [4, 5, 0, 6, 1, 7, 2, 3, 70, 12, 200];
const SAMPLED = { temperature: 1, seed: 3 };

/** Drafts `text`, with a wrong guess at irregular places. */
function draftFrom(text: number[], spoil = (token: number) => Number(token === 0)) {
  // Even a small head is screened, so that its rows are chosen for four tokens at once.
  vi.spyOn(CompactHead.prototype, "helps").mockImplementation((sampling) =>
    canScreen(sampling, Infinity, 132),
  );
  // A tiny model may finish a long launch before it can be paused.
  vi.spyOn(Decoder.prototype, "decode").mockImplementation(function (run, steps, wantsPause) {
    return decode.call(this, run, Math.min(steps, 20), wantsPause);
  });
  let launches = 0;
  vi.spyOn(PromptLookup.prototype, "hasGuess").mockReturnValue(true);
  vi.spyOn(PromptLookup.prototype, "propose").mockImplementation((tokens, count) => {
    const draft = text.slice(tokens.length, tokens.length + count);
    const wrong = WRONG_GUESSES[launches++ % WRONG_GUESSES.length];
    return { guesses: draft.map((token, index) => (index === wrong ? spoil(token) : token)), cost: 0 };
  });
}

describeGpu("speculative decoding", () => {
  const folder = useFolders();
  afterEach(() => vi.restoreAllMocks());

  test.runIf(canVerify(tinyHybrid()))("goes on after a wrong guess whose values are not finite", async () => {
    const [embedding, bad] = ["model.language_model.embed_tokens.weight", 299];
    const edit = (tensors) => (tensors[embedding] = tensors[embedding].clone()).select(0, bad).fill(Infinity);
    using model = await loadModel(await writeRandomModel(folder(), tinyHybrid(), { edit, dtype: "float16" }));
    const options = { ...SAMPLED, maxTokens: 100, stopTokens: [bad] };
    const plain = await collect(model.generate([1], { ...options, speculate: false }));
    draftFrom([1, ...plain.ids], () => bad);
    const drafted = await collect(model.generate([1], options));
    expect(drafted.ids).toEqual(plain.ids);
    expect(drafted.draftedTokens).toBeGreaterThan(drafted.acceptedTokens + 6);
  });

  const tiny = { name: "a tiny hybrid", prompt: 40, config: tinyHybrid() };
  describe.each([tiny, ...CASES.filter(({ name }) => /^small|0\.8B|4B/.test(name))])(
    "of $name",
    ({ config, prompt: length, dtype }) => {
      const prompt = randomTokens(length, (config.text_config ?? config).vocab_size);
      let model;
      beforeAll(async () => {
        model = await loadModel(await writeRandomModel(folder(), config, { dtype }), {
          maxContext: length + ANSWER,
        });
      });
      afterAll(() => model.dispose());

      /** The logits after the answer depend on every bit that it left in the cache and the state. */
      async function answer(options) {
        model.reset();
        const result = await collect(
          model.generate(prompt, { maxTokens: ANSWER, stopTokens: [], ...options }),
        );
        const logits = await model.logits([...prompt, ...result.ids]);
        return { ...result, logits: Buffer.from(logits.buffer) };
      }

      async function expectSameWithDrafts(options, text?: number[]) {
        const plain = await answer({ ...options, speculate: false });
        draftFrom([...prompt, ...(text ?? plain.ids)]);
        const drafted = await answer(options);
        expect(plain.draftedTokens).toBe(0);
        expect(drafted.ids).toEqual(plain.ids);
        expect(drafted.logits.equals(plain.logits)).toBe(true);
        return drafted;
      }

      test.each([
        {},
        { repetitionPenalty: 3 },
        SAMPLED,
        { ...SAMPLED, topK: 20, topP: 0.8, repetitionPenalty: 1.3 },
      ])("gives the tokens and the logits of plain decoding with %o", async (options) => {
        const { draftedTokens, acceptedTokens } = await expectSameWithDrafts(options);
        if (!canVerify(config)) return expect(draftedTokens).toBe(0);
        expect(acceptedTokens).toBeGreaterThan(20);
        expect(draftedTokens).toBeGreaterThan(acceptedTokens);
      });

      test("ends at a stop token in the middle of a draft", async () => {
        const { ids } = await answer({ ...SAMPLED, speculate: false });
        for (const id of ids.slice(40, 44)) {
          expect((await expectSameWithDrafts({ ...SAMPLED, stopTokens: [id] }, ids)).reason).toBe("stop");
        }
      });

      test("carries on rightly after being left in the middle of a draft", async () => {
        const plain = await answer({ ...SAMPLED, speculate: false });
        const text = [...prompt, ...plain.ids];
        draftFrom(text);
        model.reset();
        const generation = model.generate(prompt, { ...SAMPLED, stopTokens: [] });
        for (let read = 0; read < 30; read++) await generation.next();
        await generation.return();
        const { ids } = await collect(
          model.generate(prompt, { ...SAMPLED, maxTokens: ANSWER, stopTokens: [] }),
        );
        expect(ids).toEqual(plain.ids);
      });

      test("gives the same with its own drafts, up to the end of the context", async () => {
        const generate = (speculate?: boolean) =>
          collect(model.generate(prompt, { stopTokens: [], repetitionPenalty: 0.01, speculate }));
        model.reset();
        const [plain, drafted] = [await generate(false), await generate()];
        expect(drafted).toMatchObject({ ids: plain.ids, reason: "context" });
        expect(() => generate("no")).toThrow(
          expect.objectContaining(failure("INVALID_ARGUMENT", /speculate/)),
        );
      });
    },
  );
});
