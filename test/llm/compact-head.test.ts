import { Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { canScreen, CompactHead } from "../../lib/llm/engine/compact-head.js";
import { Decoder } from "../../lib/llm/engine/decoder.js";
import { qwen35 } from "../../scripts/bench/support/model-shapes.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeGpu } from "../support/gpu.js";
import { collect, failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";

const VOCABULARY = 3001;
const argmax = (values: Float32Array) =>
  values.reduce((best, value, i) => (value > values[best] ? i : best), 0);

/** Replaces the head by `weight(row, column, noise)`, where the noise is standard normal. */
async function withHead(columns: number, weight: (row: number, column: number, noise: number) => number) {
  const noise = await Tensor.randn([VOCABULARY * columns], { seed: 2, device: "cpu" }).toArray();
  const values = noise.map((value, i) => weight(Math.floor(i / columns), i % columns, value));
  return (tensors) => {
    const { shape, dtype } = tensors["lm_head.weight"];
    tensors["lm_head.weight"] = Tensor.from(values, { shape, dtype, device: "cpu" });
  };
}

test("only draws that need few exact logits are screened", () => {
  const screens = (sampling) => canScreen({ temperature: 1, topK: 0, topP: 1, ...sampling }, 1e8, 132);
  expect([{}, { temperature: 0, topP: 0.5 }, { topK: 50, topP: 0.5 }].map(screens)).toEqual([
    true,
    true,
    true,
  ]);
  expect([{ topP: 0.9 }, { topK: 100 }, { topK: 5, temperature: 3 }].map(screens)).toEqual([
    false,
    false,
    false,
  ]);
});

describeGpu("decoding with the compact head", () => {
  const folder = useFolders();
  // Heads this small are not screened otherwise.
  beforeEach(() => void vi.spyOn(CompactHead.prototype, "helps").mockReturnValue(true));
  afterEach(() => vi.restoreAllMocks());

  /** Holds each token to the exact logits. Gives the last step's logits, as screened and as they are. */
  async function check(model, prompt: number[], repetitionPenalty = 1) {
    const prepare = vi.spyOn(CompactHead.prototype, "prepare").mockClear();
    const decode = vi.spyOn(Decoder.prototype, "decode").mockClear();
    model.reset();
    const options = { maxTokens: 24, stopTokens: [], speculate: false, repetitionPenalty };
    const { ids } = await collect(model.generate(prompt, options));
    const screened = (await decode.mock.contexts[0].logits.toArray()).subarray(0, model.vocabularySize);
    model.reset();
    let exact;
    for (const [step, id] of ids.entries()) {
      const before = [...prompt, ...ids.slice(0, step)];
      exact = await model.logits(before);
      for (const seen of new Set(before)) exact[seen] *= repetitionPenalty ** -Math.sign(exact[seen]);
      expect(id).toBe(argmax(exact));
    }
    if (repetitionPenalty === 1) {
      expect(screened.findIndex((bound, token) => !(bound >= exact[token]))).toBe(-1);
      expect(screened[ids.at(-1)]).toBe(exact[ids.at(-1)]);
    }
    return {
      rows: prepare.mock.results[0].value[0].shape[0],
      spared: screened.filter((bound, token) => bound > exact[token]).length,
    };
  }

  async function checkSampling(model) {
    for (const sampling of [
      { temperature: 1 },
      { temperature: 0.2, repetitionPenalty: 1.5 },
      { temperature: 2, topK: 2 },
      { temperature: 0.7, topK: 20, topP: 0.8, repetitionPenalty: 1.1 },
    ]) {
      const options = { ...sampling, seed: 4, maxTokens: 60, stopTokens: [], speculate: false };
      const answers = [];
      for (const screens of [false, true]) {
        vi.spyOn(CompactHead.prototype, "helps").mockReturnValue(screens);
        model.reset();
        answers.push((await collect(model.generate([1, 2, 3], options))).ids);
      }
      expect(answers[1]).toEqual(answers[0]);
    }
  }

  const heads = {
    "plain rows": (row, column, noise) => noise / 8,
    "rows that differ by less than a byte can hold": (row, column, noise) => Math.sin(column) + noise / 200,
    "equal rows": (row, column) => Math.sin(column * (1 + (row % 5))),
    "rows of every size, some zero and some with an outlier": (row, column, noise) =>
      row % 7 === 0 ? 0 : noise * 2 ** -(row % 13) * (column === row % 97 ? 50 : 1),
    "one row, and zeros for padding that may beat it": (row, column) => Math.cos(column),
  };
  const models = [
    ["bfloat16", 64, tinyHybrid({ vocab_size: VOCABULARY })],
    ["float16", 1096, tinyLlama({ vocab_size: VOCABULARY, hidden_size: 1096 })],
  ];
  test.each(models.flatMap((model) => Object.keys(heads).map((head) => [head, ...model])))(
    "gives the exact answer with %s, in %s",
    async (head, dtype, columns, config) => {
      const edit = await withHead(columns, heads[head]);
      using model = await loadModel(await writeRandomModel(folder(), config, { dtype, edit }), {
        maxContext: 400,
      });
      // Each prefill writes over some of the copy.
      for (const [length, penalty] of [
        [5, 1],
        [300, 1],
        [40, 2],
      ]) {
        const { rows } = await check(model, randomTokens(length, VOCABULARY, length), penalty);
        expect(rows).toBeGreaterThan(0);
      }
      await checkSampling(model);
    },
  );

  test("spares most of the head of Qwen3.5-0.8B, whose copy covers only part of it", async () => {
    using model = await loadModel(await writeRandomModel(folder(), qwen35()), { maxContext: 2048 });
    const { rows, spared } = await check(model, randomTokens(1500, model.vocabularySize));
    expect(rows / model.vocabularySize).toSatisfy((share) => share > 0.75 && share < 1);
    expect(spared / rows).toBeGreaterThan(0.99);
    await checkSampling(model);
  });

  test.each([NaN, Infinity])("does not hide a weight of %d", async (bad) => {
    const edit = await withHead(64, (row, column, noise) => (row === 2900 && column === 3 ? bad : noise));
    using model = await loadModel(
      await writeRandomModel(folder(), tinyLlama({ vocab_size: VOCABULARY }), { edit }),
    );
    await expect(collect(model.generate([1], { maxTokens: 9 }))).rejects.toMatchObject(
      failure("KERNEL_FAILED", /position 0/),
    );
  });
});
