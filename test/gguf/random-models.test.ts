// Quantised models on a GPU against the CPU, which test/gguf/families.test.ts compares with transformers.
import { loadModel } from "node-kernels/llm";
import { expect, test } from "vitest";
import { llama, qwen3, qwen35 } from "../../scripts/bench/support/model-shapes.js";
import { writeRandomGguf, type Mix } from "../../scripts/bench/support/random-gguf.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { mean, relativeError } from "../llm/cases.js";
import { describeEachDevice } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";

const SIZES = { vocab_size: 1001, hidden_size: 512, intermediate_size: 1280, num_hidden_layers: 4 };
const MIXTURE = { num_experts: 8, num_experts_per_tok: 3, moe_intermediate_size: 256 };
const CONFIGS = {
  llama: llama({ ...SIZES, tie_word_embeddings: false }),
  "qwen3.5": qwen35({ ...SIZES, linear_num_key_heads: 2, linear_num_value_heads: 6 }),
  mixture: qwen3({ ...SIZES, ...MIXTURE, model_type: "qwen3_moe" }),
};
const MIXES: Mix[] = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q5_K", "IQ4_NL", "IQ4_XS"];
const tokens = randomTokens(140, SIZES.vocab_size);

describeEachDevice("a random GGUF model", (device) => {
  const cases = [
    ...Object.keys(CONFIGS).map((name) => [name, "Q4_K_M"] as const),
    ...(device === "cpu" ? [] : MIXES.map((mix) => ["llama", mix] as const)),
  ];
  test.each(cases)("%s in %s decodes to the logits of the CPU's prefill", async (name, mix) => {
    const folder = await writeRandomGguf(await scratchFolder(), CONFIGS[name], mix, 2);
    using model = await loadModel(folder, { device, maxContext: 256 });
    const errors = [];
    for (const length of [1, 2, 3, 138, 139, 140]) {
      using reference = await loadModel(folder, { device: "cpu", maxContext: 256 });
      const prompt = tokens.slice(0, length);
      errors.push(relativeError(await model.logits(prompt), await reference.logits(prompt)));
    }
    // A GPU rounds to 16 bits, which now and then picks another expert.
    expect(mean(errors)).toBeLessThan(device === "cpu" ? 1e-4 : name === "mixture" ? 0.1 : 0.03);
  });
});
