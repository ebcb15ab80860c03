import fc from "fast-check";
import { loadModel } from "node-kernels/llm";
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { Decoder } from "../../lib/llm/decoder.js";
import { PromptLookup } from "../../lib/llm/prompt-lookup.js";
import { Speculation } from "../../lib/llm/speculation.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeGpu } from "../support/gpu.js";
import { CASES } from "./cases.js";
import { collect, failure, tinyHybrid, useFolders } from "./models.js";

describe("prompt lookup", () => {
  const propose = (tokens: number[], count: number) => new PromptLookup().propose(tokens, count);

  test("continues the longest match, and past the end of the text", () => {
    expect(propose([9, 1, 2, 3, 4, 5, 8, 1, 2, 3, 4, 6, 9, 1, 2, 3, 4], 2)).toEqual([5, 8]);
    expect(propose([1, 2, 1, 2, 1, 2], 5)).toEqual([1, 2, 1, 2, 1]);
    expect(propose([0, 0, 0], 3)).toEqual([]);
  });

  test("guesses just when the last three tokens have come before, however the text arrived", () => {
    const property = fc.property(fc.array(fc.nat(2), { maxLength: 80, size: "max" }), (text) => {
      const lookup = new PromptLookup();
      for (let length = 1; length <= text.length; length++) {
        const tokens = text.slice(0, length);
        const draft = lookup.propose(tokens, 1);
        expect(draft).toEqual(propose(tokens, 1));
        const end = tokens.slice(-3).join("");
        if (draft.length > 0) expect(tokens.join("")).toContain(end + draft[0]);
        else expect(tokens.slice(0, -1).join("")).not.toContain(end);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 30 });
  });
});

describe("speculation", () => {
  const eager = () => new Speculation({ propose: (_, count) => Array(count).fill(1) }, Int32Array.of(1));

  test("drafts whole steps that fit", () => {
    expect([0, 3, 4, 7, 8, 1000].map((room) => eager().draft(room).length)).toEqual([0, 0, 3, 3, 7, 127]);
  });

  test("rests longer after each draft that does not pay, and not after one that does", () => {
    const speculation = eager();
    const rests = [1, 3, 1, 1, 1, 6, 1].map((results) => {
      speculation.record(results);
      let rest = 0;
      for (; speculation.draft(4).length === 0; rest++) speculation.add(1);
      return rest;
    });
    expect(rests).toEqual([16, 32, 64, 128, 128, 0, 16]);
    expect(speculation).toMatchObject({ draftedTokens: 24, acceptedTokens: 6 });
  });
});

const runPlainly = Decoder.prototype.run;
const ANSWER = 300;
/** Every place in a step, and past the end of a draft. No two short drafts in a row, so that rests are short. */
const WRONG_GUESSES = [4, 5, 0, 6, 1, 7, 2, 3, 70, 12, 200];
const SAMPLED = { temperature: 1, seed: 3 };

/** Drafts `text`, with a wrong guess at irregular places. */
function draftFrom(text: number[]) {
  // A tiny model may finish a long launch before it can be paused.
  vi.spyOn(Decoder.prototype, "run").mockImplementation(function (launch, token, steps, wantsPause) {
    return runPlainly.call(this, launch, token, Math.min(steps, 20), wantsPause);
  });
  let launches = 0;
  vi.spyOn(PromptLookup.prototype, "propose").mockImplementation((tokens, count) => {
    const draft = text.slice(tokens.length, tokens.length + count);
    const wrong = count > 3 ? WRONG_GUESSES[launches++ % WRONG_GUESSES.length] : count;
    return draft.map((token, index) => (index === wrong ? Number(token === 0) : token));
  });
}

describeGpu("speculative decoding", () => {
  const folder = useFolders();
  afterEach(() => vi.restoreAllMocks());

  const tiny = { name: "a tiny hybrid", prompt: 40, config: tinyHybrid() };
  describe.each([tiny, ...CASES.filter(({ name }) => /small|0\.8B|4B/.test(name))])(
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
