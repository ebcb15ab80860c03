import fc from "fast-check";
import { Tensor, type DeviceName } from "node-kernels";
import { describe, expect, test } from "vitest";
import { samplingDefaultsOf } from "../../lib/llm/sampling/defaults.js";
import { settingsOf } from "../../lib/llm/sampling/options.js";
import { Sampler, SCORING } from "../../lib/llm/sampling/sampler.js";
import { sample } from "../../lib/ops/sample/sample.js";
import { SAMPLE } from "../../lib/runtime/native/kernel-constants.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { failure } from "./models.js";
import { plainChoice, plainLogprobs } from "./plain-sampler.js";

const settings = (options, vocabularySize = 1000, config = undefined) =>
  settingsOf("generate", options, { vocabularySize, stopTokens: [], defaults: samplingDefaultsOf(config) });

describeEachDevice("the sampling op", (device: DeviceName) => {
  /** The first `count` choices of an answer whose logits are always `values`. */
  async function choices(count: number, values: ArrayLike<number>, options, mask?: Int32Array) {
    const constraint = mask && { allowed: () => mask, accept() {} };
    const sampler = new Sampler(settings(options, values.length), Int32Array.of(0), constraint);
    const chosen = [];
    for (let position = 0; position < count; position++) {
      using logits = Tensor.from(Float32Array.from(values), { shape: [1, values.length], device });
      void sampler.prepare();
      chosen.push(...(await sample(logits, [sampler.draw(0, position)])));
      sampler.accept(chosen.at(-1).id);
    }
    return chosen;
  }
  const first = async (...given: Parameters<typeof choices>) => (await choices(...given)).map(({ id }) => id);

  const rows = fc.record({
    options: fc.record({
      temperature: fc.constantFrom(0, 0.01, 0.3, 0.7, 1, 1.5, 20),
      topK: fc.constantFrom(0, 0, 1, 2, 20, 150, 2500),
      topP: fc.constantFrom(1, 1, 0, 0.31, 0.83, 0.97),
      minP: fc.constantFrom(0, 0, 0.02, 0.3, 1),
      repetitionPenalty: fc.constantFrom(1, 1, 2),
      presencePenalty: fc.constantFrom(0, 0, 0.5),
      frequencyPenalty: fc.constantFrom(0, 0, -0.25),
      logitBias: fc.constantFrom({}, { 0: 2 }),
      logprobs: fc.constantFrom(undefined, undefined, 0, 1, 20),
      seed: fc.maxSafeInteger(),
    }),
    // Few levels make many ties.
    levels: fc.constantFrom(7, 4096),
    spread: fc.constantFrom(1, 8, 32),
    maskSeed: fc.option(fc.integer({ min: 1, max: 1e9 }), { freq: 2 }),
    seed: fc.integer({ min: 1, max: 1e9 }),
  });

  test.each([
    [1, 300, 150],
    [3000, 20_000, 8],
  ])("gives each row of a batch what sorting its %i to %i logits gives", async (min, max, numRuns) => {
    const sizes = fc.noBias(fc.integer({ min, max }));
    const property = fc.asyncProperty(sizes, fc.array(rows, { minLength: 6 }), async (size, rows) => {
      const stride = size + 3;
      const all = new Float32Array(rows.length * stride).fill(NaN);
      const expected = [];
      const draws = rows.map(({ options, levels, spread, maskSeed, seed }, row) => {
        const logits = Float32Array.from(
          randomTokens(size, levels, seed),
          (level) => spread * (level / levels - 0.5),
        );
        all.set(logits, row * stride);
        const mask =
          maskSeed &&
          Int32Array.from(randomTokens(Math.ceil(size / 40), 2 ** 31, maskSeed), (bits) => bits | 1);
        const allowed = mask && [...logits.keys()].filter((id) => (mask[id >> 5] >> id) & 1);
        const tokens = randomTokens(30, size, seed + 1);
        const constraint = mask && { allowed: () => mask, accept() {} };
        const sampler = new Sampler(
          settings(options, size),
          Int32Array.from(tokens.slice(0, 10)),
          constraint,
        );
        for (const id of tokens.slice(10)) sampler.accept(id);
        const id = plainChoice(logits, tokens, { ...options, allowed, promptLength: 10 });
        expected.push({
          id,
          logprobs: options.logprobs >= 0 ? plainLogprobs(logits, id, options.logprobs) : undefined,
        });
        void sampler.prepare();
        return sampler.draw(row, tokens.length - 1);
      });
      using padded = Tensor.from(all, { shape: [rows.length, stride], device });
      using logits = padded.slice(1, 0, size);
      using chosen = Tensor.zeros([rows.length], { dtype: "int32", device });
      expect((await sample(logits, draws.reverse(), chosen)).reverse()).toEqual(expected);
      expect(await chosen.toList()).toEqual(expected.map(({ id }) => id));
    });
    await fc.assert(property, { seed: 1, numRuns, endOnFailure: true });
  });

  test("draws evenly from 200,000 equal logits, whose weights overflow 32 bits", async () => {
    const logits = new Float32Array(200_000);
    const options = { temperature: 1, topK: 5, topP: 0.5, seed: 9 };
    expect(await first(1, logits, options)).toEqual([plainChoice(logits, [0], options)]);
  });

  test("takes the first of equal tokens when greedy", async () => {
    expect(await first(1, [-1, -0, 0, -Infinity], {})).toEqual([1]);
  });

  test.each([[[1, NaN, 2]], [[5, 1, NaN]], [[1, Infinity]], [[-Infinity, -Infinity]]])(
    "finds %s not finite, and leaves a valid id for the next step",
    async (values) => {
      using logits = Tensor.from(Float32Array.from(values), { shape: [1, values.length], device });
      using chosen = Tensor.from(Int32Array.of(5), { device });
      for (const more of [{}, { alternatives: 2, given: 1 }, { settings: { ...SCORING, temperature: 1 } }]) {
        const [{ id }] = await sample(logits, [{ row: 0, position: 0, settings: SCORING, ...more }], chosen);
        expect([id, await chosen.item()]).toEqual([SAMPLE.notFinite, 0]);
      }
    },
  );

  test("counts the prompt for the repetition penalty, and only the answer for the other two", async () => {
    const logits = [3, 2.5, 1.2, -1];
    expect(await first(4, logits, { repetitionPenalty: 3 })).toEqual([1, 2, 0, 0]);
    expect(await first(4, logits, { presencePenalty: 1 })).toEqual([0, 1, 0, 0]);
    expect(await first(6, logits, { frequencyPenalty: 1 })).toEqual([0, 1, 0, 1, 2, 0]);
    expect(await first(1, [-1, -2], { repetitionPenalty: 3 })).toEqual([1]);
  });

  test("applies a mask before top-k, and allows nothing past its end", async () => {
    const logits = Array.from({ length: 70 }, (_, id) => id / 100);
    const draw = (count: number, ...words: number[]) =>
      first(count, logits, { topK: 2, seed: 1 }, Int32Array.from(words));
    expect(new Set(await draw(50, 1 | (1 << 31), 1 << 3))).toEqual(new Set([31, 35]));
    expect(await draw(1, 0, 0, ~0 << 5, ~0)).toEqual([69]);
    expect([await draw(1, 0, 0, 1 << 6), await draw(1)]).toEqual([
      [SAMPLE.noneAllowed],
      [SAMPLE.noneAllowed],
    ]);
    expect(await first(1, [1, NaN], {}, Int32Array.of(1))).toEqual([SAMPLE.notFinite]);
  });

  test("gives the model's own logprobs, whatever chose the token", async () => {
    const logits = Float32Array.from([0, -200, 3, -Infinity]);
    const [{ logprobs }] = await choices(1, logits, { logprobs: 20, logitBias: { 0: 100 } });
    expect(logprobs).toEqual(plainLogprobs(logits, 0, 3));
  });
});

describe("a model's generation_config.json", () => {
  const QWEN = { do_sample: true, temperature: 0.6, top_k: 20, top_p: 0.95, repetition_penalty: 1.05 };
  const GREEDY = { temperature: 0, topK: 0, topP: 1 };

  test.each([
    [undefined, {}, GREEDY],
    [undefined, { temperature: 0.5 }, { temperature: 0.5, topK: 0 }],
    [undefined, { minP: 0.1 }, { temperature: 1, minP: 0.1 }],
    [QWEN, {}, { temperature: 0.6, topK: 20, topP: 0.95, repetitionPenalty: 1.05 }],
    [
      QWEN,
      { topK: 0, repetitionPenalty: 1 },
      { temperature: 0.6, topK: 0, topP: 0.95, repetitionPenalty: 1 },
    ],
    [QWEN, { temperature: 0 }, { ...GREEDY, repetitionPenalty: 1.05 }],
    [{ ...QWEN, do_sample: false }, {}, GREEDY],
    [{ ...QWEN, do_sample: false }, { topP: 0.5 }, { temperature: 0.6, topK: 20, topP: 0.5 }],
    [
      { do_sample: true, top_p: null, min_p: 0.1, pad_token_id: 0 },
      {},
      { temperature: 1, topK: 50, topP: 1, minP: 0.1 },
    ],
    [{ do_sample: true, top_k: null }, {}, { topK: 50 }],
    [{ do_sample: true, top_k: -1 }, {}, { topK: 0 }],
  ])("%j and the options %j give %j", (config, options, expected) => {
    const { sampling, minP } = settings(options, 1000, config);
    expect({ ...sampling, minP }).toMatchObject(expected);
  });

  test("is refused by the key that is wrong", () => {
    expect(() => samplingDefaultsOf({ top_p: "0.9" })).toThrow(
      expect.objectContaining(failure("INVALID_FILE", /generation_config.json.*"top_p".*from 0 to 1/)),
    );
  });
});

test.each([
  { minP: 2 },
  { presencePenalty: 3 },
  { logprobs: true },
  { promptLogprobs: 21 },
  { logitBias: { 1000: 1 } },
  { logitBias: { word: 1 } },
  { logitBias: { 1: NaN } },
  { logitBias: new Map([[1, 1]]) },
  { cacheKey: 1 },
])("refuses %o", (options) => {
  expect(() => settings(options)).toThrow(
    expect.objectContaining(failure("INVALID_ARGUMENT", Object.keys(options)[0])),
  );
});
