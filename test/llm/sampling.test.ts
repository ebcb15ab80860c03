import { loadModel } from "node-kernels/llm";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeGpu } from "../support/gpu.js";
import { collect, tinyLlama, useFolders } from "./models.js";

const DRAWS = 20_000;
const VOCABULARY = 3001;

/** Temperature, then top-k, then top-p, as in transformers. */
function probabilities(logits: Float32Array, { temperature = 1, topK = Infinity, topP = 1 }) {
  const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, topK);
  const weight = (id: number) => Math.exp((logits[id] - logits[ranked[0]]) / temperature);
  const total = (ids: number[]) => ids.reduce((sum, id) => sum + weight(id), 0);
  let left = topP * total(ranked);
  const kept = topP === 1 ? ranked : ranked.filter((id) => (left -= weight(id)) + weight(id) > 0);
  const sum = total(kept);
  return new Map(kept.map((id) => [id, weight(id) / sum]));
}

describeGpu("sampling", () => {
  describe("with the likeliest tokens scattered", () => testDistributions(0));
  // More of them than a block's shortlist holds.
  describe("with seven of the likeliest tokens side by side", () => testDistributions(7));
});

function testDistributions(neighbours: number) {
  const folder = useFolders();
  let model, logits;
  beforeAll(async () => {
    // With one embedding for all tokens and layers that add nothing, every step has the same logits.
    const edit = (tensors) => {
      for (const name of ["embed_tokens", "layers.0.self_attn.o_proj", "layers.0.mlp.down_proj"]) {
        const key = `model.${name}.weight`;
        tensors[key] = tensors[key].clone().fill(name === "embed_tokens" ? 1 : 0);
      }
      const head = (tensors["lm_head.weight"] = tensors["lm_head.weight"].clone());
      for (let row = 0; row < neighbours; row++) head.select(0, 800 + row).fill(0.05 + row / 1000);
    };
    const path = await writeRandomModel(
      folder(),
      tinyLlama({ vocab_size: VOCABULARY, num_hidden_layers: 1 }),
      { edit },
    );
    model = await loadModel(path, { maxContext: DRAWS });
    logits = await model.logits([0]);
  });
  afterAll(() => model.dispose());

  test.each([
    { temperature: 1 },
    { temperature: 0.3 },
    { temperature: 4, topK: 300 },
    { topK: 20 },
    { topK: 1 },
    { temperature: 0.4, topP: 0.6 },
    { temperature: 0.7, topK: 50, topP: 0.8 },
  ])("draws from the right distribution with %o", async (options) => {
    const { ids } = await collect(
      model.generate([0], { ...options, seed: 11, maxTokens: DRAWS, stopTokens: [] }),
    );
    const expected = probabilities(logits, options);
    const counts = new Map<number, number>();
    for (const id of ids) counts.set(id, (counts.get(id) ?? 0) + 1);
    expect([...counts.keys()].filter((id) => !expected.has(id))).toEqual([]);

    // Pearson's test, with rare tokens pooled until 20 draws are expected.
    let [statistic, cells, found, wanted] = [0, 0, 0, 0];
    for (const [id, probability] of expected) {
      found += counts.get(id) ?? 0;
      if ((wanted += probability * DRAWS) < 20) continue;
      [statistic, cells, found, wanted] = [statistic + (found - wanted) ** 2 / wanted, cells + 1, 0, 0];
    }
    expect(statistic).toBeLessThan(cells + 5 * Math.sqrt(2 * cells));
  });

  // Asking for logprobs moves sampling from the kernel to the host.
  test.each([{ temperature: 1 }, { topK: 20 }, { temperature: 0.7, topK: 50, topP: 0.8 }, { topP: 0.6 }])(
    "draws the same tokens in the kernel and on the host with %o",
    async (options) => {
      const draw = async (more) =>
        (
          await collect(
            model.generate([0], { ...options, ...more, seed: -11, maxTokens: 1000, stopTokens: [] }),
          )
        ).ids;
      const [kernel, host] = [await draw({}), await draw({ logprobs: 0 })];
      // The kernel's logarithms are approximate, so a near tie may fall the other way.
      expect(host.filter((id, at) => id !== kernel[at]).length).toBeLessThan(3);
    },
  );
}
