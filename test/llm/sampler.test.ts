import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { samplingDefaultsOf } from "../../lib/llm/sampling/defaults.js";
import { argmax } from "../../lib/llm/sampling/logits.js";
import { noiseBits, noiseStream } from "../../lib/llm/sampling/noise.js";
import { settingsOf } from "../../lib/llm/sampling/options.js";
import { Sampler } from "../../lib/llm/sampling/sampler.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { failure } from "./models.js";

/** `Noise` of cuda/megakernel/decode/logits.cuh, line by line. */
const STEP = 0x9e3779b97f4a7c15n;
function splitMix(bits: bigint) {
  bits &= 2n ** 64n - 1n;
  bits = ((bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n) % 2n ** 64n;
  bits = ((bits ^ (bits >> 27n)) * 0x94d049bb133111ebn) % 2n ** 64n;
  return bits ^ (bits >> 31n);
}
function kernelBits(seed: number, position: number, token: number) {
  const stream = splitMix(splitMix(BigInt(seed) + STEP) + BigInt(position) * STEP);
  return Number(splitMix(stream + BigInt(token) * STEP) >> 32n);
}

/** Sorts, and filters in the order of `transformers`. */
function slowDraw(logits: Float32Array, { temperature, topK, topP, minP, seed }, position: number) {
  const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const score = (id: number) => (logits[id] - logits[ranked[0]]) / temperature;
  const downTo = (last: number) => ranked.filter((id) => logits[id] >= logits[last]);
  let kept = topK > 0 && topK < ranked.length ? downTo(ranked[topK - 1]) : ranked;
  let left = topP * kept.reduce((sum, id) => sum + Math.exp(score(id)), 0);
  if (topP < 1) kept = downTo(kept.find((id) => (left -= Math.exp(score(id))) <= 0));
  kept = kept.filter((id) => Math.exp(score(id)) >= minP);
  const noisy = kept.map(
    (id) => score(id) - Math.log(-Math.log1p(-(kernelBits(seed, position, id) + 0.5) / 2 ** 32)),
  );
  return kept[noisy.indexOf(Math.max(...noisy))];
}

const settings = (options, vocabularySize = 1000, config = undefined) =>
  settingsOf("generate", options, { vocabularySize, stopTokens: [], defaults: samplingDefaultsOf(config) });

function chooser(values: ArrayLike<number>, options, prompt = [0]) {
  const logits = Float32Array.from(values);
  const sampler = new Sampler(settings(options, logits.length), Int32Array.from(prompt));
  return (mask = undefined) => sampler.choose(logits, argmax(logits), mask);
}
const first = (count: number, choose) => Array.from({ length: count }, () => choose().id);

test("the noise has the decode kernel's bits", () => {
  // The first output of SplitMix64 from the seed 0.
  expect(splitMix(STEP)).toBe(0xe220a8397b1dcdafn);
  const property = fc.property(
    fc.maxSafeInteger(),
    fc.nat(2 ** 24),
    fc.nat(2 ** 20),
    (seed, position, token) => {
      const [high, low] = noiseStream(seed, position);
      return noiseBits(high, low, token) >>> 0 === kernelBits(seed, position, token);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 5000 });
});

test("draws the token that sorting the vocabulary gives", () => {
  const options = fc.record({
    temperature: fc.constantFrom(0.01, 0.3, 0.7, 1, 1.5, 20),
    topK: fc.constantFrom(0, 0, 1, 2, 20, 150, 5000),
    topP: fc.constantFrom(1, 1, 0, 0.31, 0.83, 0.97),
    minP: fc.constantFrom(0, 0, 0.02, 0.3, 1),
    seed: fc.maxSafeInteger(),
  });
  // Few levels make many ties.
  const shape = fc.tuple(
    fc.integer({ min: 1, max: 300 }),
    fc.constantFrom(7, 4096),
    fc.constantFrom(1, 8, 50),
  );
  const property = fc.property(
    options,
    shape,
    fc.integer({ min: 1, max: 1e9 }),
    (options, [size, levels, spread], seed) => {
      const logits = Float32Array.from(
        randomTokens(size, levels, seed),
        (level) => spread * (level / levels - 0.5),
      );
      const drawn = first(3, chooser(logits, options, [0, 0, 0]));
      expect(drawn).toEqual([2, 3, 4].map((position) => slowDraw(logits, options, position)));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("greedy decoding takes the first of equal tokens", () => {
  expect(chooser([1, 3, 3, -Infinity], {})().id).toBe(1);
});

test.each([[[1, NaN, 2]], [[5, 1, NaN]], [[1, Infinity]], [[-Infinity, -Infinity]]])(
  "%j has no largest logit",
  (logits) => expect(argmax(Float32Array.from(logits))).toBe(-1),
);

test("the repetition penalty counts the prompt, and the other two only the answer", () => {
  const logits = [3, 2.5, 1.2, -1];
  expect(first(4, chooser(logits, { repetitionPenalty: 3 }))).toEqual([1, 2, 0, 0]);
  expect(first(4, chooser(logits, { presencePenalty: 1 }))).toEqual([0, 1, 0, 0]);
  expect(first(6, chooser(logits, { frequencyPenalty: 1 }))).toEqual([0, 1, 0, 1, 2, 0]);
  expect(first(1, chooser([-1, -2], { repetitionPenalty: 3 }))).toEqual([1]);
});

test("a bias bans or forces a token", () => {
  expect(chooser([30, 1, 2], { logitBias: { 0: -100 } })().id).toBe(2);
  expect(first(3, chooser([30, 1, 2], { logitBias: { 1: 100 }, temperature: 1 }))).toEqual([1, 1, 1]);
});

test("a mask acts before top-k, and allows nothing past its end", () => {
  const logits = Array.from({ length: 70 }, (_, id) => id / 100);
  const choose = chooser(logits, { topK: 2, seed: 1 });
  const mask = Int32Array.of(1 | (1 << 31), 1 << 3);
  expect(new Set(first(50, () => choose(mask)))).toEqual(new Set([31, 35]));
  expect(choose(Int32Array.of(0, 0, ~0 << 5, ~0)).id).toBe(69);
  expect(() => choose(Int32Array.of(0, 0, 1 << 6))).toThrow("allows no token");
});

test("logprobs are the model's own, whatever chose the token", () => {
  const logits = randomTokens(5000, 1e6).map((value) => Math.fround(value / 3e4));
  const logTotal = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const entry = (id: number) => ({ id, logprob: expect.closeTo(logits[id] - logTotal, 6) });
  const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  for (const logprobs of [0, 1, 20]) {
    const choice = chooser(logits, { logprobs, temperature: 0.5, logitBias: { 7: 100 } })();
    expect(choice.logprobs).toEqual({ ...entry(7), top: ranked.slice(0, logprobs).map(entry) });
  }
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
