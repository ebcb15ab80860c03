// The megakernel against the CPU's float32 forward pass, for each feature that a family may have.
import { join } from "node:path";
import { saveSafetensors, scope, Tensor } from "node-kernels";
import { add, mul, QuantizedMatrix } from "node-kernels/ops";
import { writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { openEngine } from "../../lib/llm/engine/open-engine.js";
import { describeModel } from "../../lib/llm/families/index.js";
import { findModel, withWeights } from "../../lib/llm/find-model.js";
import { GREEDY } from "../../lib/llm/sampling/options.js";
import { requiredParameters } from "../../lib/llm/spec/spec.js";
import { median } from "../../scripts/bench/harness.js";
import { qwen35 } from "../../scripts/bench/support/model-shapes.js";
import { groupSizeFor, randomRows } from "../../scripts/bench/support/random-blocks.js";
import { writeRandomGguf } from "../../scripts/bench/support/random-gguf.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { describeGpu } from "../support/gpu.js";
import { relativeError } from "./cases.js";
import { tinyHybrid, tinyLlama, useFolders } from "./models.js";

const [LENGTH, VOCABULARY] = [330, 211];
const PLACE = { pages: [9, 2, 7, 0, 11, 4, 5], slot: 1 };
const tokens = randomTokens(LENGTH, VOCABULARY);
const folder = useFolders();

const of = (model_type: string, changes: object) => ({
  model_type,
  vocab_size: VOCABULARY,
  hidden_size: 192,
  intermediate_size: 264,
  num_hidden_layers: 4,
  num_attention_heads: 6,
  num_key_value_heads: 2,
  max_position_embeddings: 448,
  pad_token_id: 0,
  ...changes,
});

const CONFIGS = {
  "biases everywhere": of("llama", { attention_bias: true, mlp_bias: true }),
  "Qwen2's biases, and a window in some layers": of("qwen2", {
    use_sliding_window: true,
    sliding_window: 130,
    max_window_layers: 2,
  }),
  "a window within a tile": of("mistral", { head_dim: 128, sliding_window: 13 }),
  "Gemma 3's norms, GELU and two kinds of RoPE": of("gemma3_text", {
    hidden_size: 1152,
    head_dim: 256,
    sliding_window: 64,
    sliding_window_pattern: 2,
    rope_scaling: { rope_type: "linear", factor: 8 },
  }),
  "SmolLM3's layers without RoPE": of("smollm3", {}),
  "Phi's joined matrices and partial RoPE": of("phi3", {
    num_attention_heads: 2,
    partial_rotary_factor: 0.75,
  }),
  experts: of("qwen3_moe", {
    head_dim: 32,
    num_experts: 7,
    num_experts_per_tok: 3,
    moe_intermediate_size: 384,
  }),
  "many experts and a shared one": of("qwen3_5_moe_text", {
    head_dim: 32,
    linear_num_key_heads: 1,
    linear_num_value_heads: 2,
    num_experts: 256,
    moe_intermediate_size: 128,
    shared_expert_intermediate_size: 128,
  }),
  "DeltaNet layers": tinyHybrid({ vocab_size: VOCABULARY, max_position_embeddings: 448 }),
};

async function writeModel(config: object): Promise<string> {
  const path = folder();
  writeFileSync(join(path, "config.json"), JSON.stringify(config));
  await scope(() => {
    const tensors = requiredParameters(describeModel(config, "config")).map(
      ({ name, role, shape, offset = 0 }, seed) => {
        const noise = Tensor.randn(shape, { seed, device: "cpu" });
        const values = shape.length > 1 ? mul(noise, shape.at(-1) ** -0.5) : mul(noise, 0.25);
        const isNorm = role === "constant" && name.includes("norm");
        return [name, add(values, isNorm ? 1 - offset : 0).to("bfloat16")];
      },
    );
    return saveSafetensors(join(path, "model.safetensors"), Object.fromEntries(tensors));
  });
  return path;
}

const wide = { vocab_size: VOCABULARY, num_hidden_layers: 2, hidden_size: 1280, intermediate_size: 768 };
const EXPERTS = {
  model_type: "qwen3_moe",
  num_experts: 12,
  num_experts_per_tok: 4,
  moe_intermediate_size: 768,
};
const GGUF = [
  ...["Q4_K_M", "Q5_K", "Q8_0", "Q4_1", "Q5_0", "IQ4_XS"].map((mix) => [
    mix,
    mix,
    tinyLlama({ ...wide, head_dim: 128 }),
  ]),
  [
    "a quantised MLP that is read in chunks",
    "Q4_K_M",
    tinyLlama({ ...wide, hidden_size: 256, intermediate_size: 17_408, head_dim: 128 }),
  ],
  [
    "GGUF's order of DeltaNet heads",
    "Q4_K_M",
    qwen35({
      ...wide,
      num_hidden_layers: 4,
      hidden_size: 256,
      head_dim: 128,
      linear_num_key_heads: 2,
      linear_num_value_heads: 6,
    }),
  ],
  ["quantised experts", "Q4_K_M", tinyLlama({ ...wide, ...EXPERTS, hidden_size: 256, head_dim: 128 })],
];
const MODELS = [
  ...Object.entries(CONFIGS).map(([name, config]) => [name, config, () => writeModel(config)]),
  ...GGUF.map(([name, mix, config]) => [name, config, () => writeRandomGguf(folder(), config, mix)]),
  ...["FP8", "INT4", "INT8"].map((format) => {
    const config = tinyLlama({ ...wide, head_dim: 128 });
    return [`${format} layers and a plain head`, config, () => writeModel(config), format];
  }),
];

/** Replaces the layers' matrices by random ones in a format of quantised safetensors. */
function packedAs(format, source) {
  const isPacked = (name: string) => name.endsWith("_proj.weight");
  const tensors = new Map<string, { shape: number[] }>(
    [...source.tensors].map(([name, stored]) => [name, isPacked(name) ? { ...stored, format } : stored]),
  );
  async function load(name: string, device) {
    if (!isPacked(name)) return source.load(name, device);
    const { shape } = tensors.get(name)!;
    using bytes = Tensor.from(new Uint8Array(randomRows(format, shape[0], shape[1])), { device });
    return new QuantizedMatrix(bytes, { format, shape, groupSize: groupSizeFor(format) });
  }
  return { location: source.location, tensors, load };
}

async function open(path: string, device, format?: string) {
  const found = await findModel(path, { maxContext: 448 }, async () => undefined);
  return withWeights(
    found,
    async (weights) =>
      (await openEngine(found.spec, format ? packedAs(format, weights) : weights, device, 2, () => undefined))
        .executor,
  );
}

async function valuesOf(step: Tensor | Promise<Tensor>) {
  using logits = await step;
  return await logits.toArray();
}

const segment = (position: number, length: number, outputs = length) => ({
  ...PLACE,
  tokens: tokens.slice(position, position + length),
  position,
  outputs,
});

describeGpu("the megakernel", () => {
  describe.each(MODELS)("with %s", (_, config, write, format) => {
    let path: string, executor;
    beforeAll(async () => void (executor = await open((path = await write()), "cuda:0", format)));
    afterAll(() => executor.dispose());
    const spoilMemory = () =>
      executor.memory.flat().forEach((tensor) => executor.stream.run(() => tensor.fill(NaN)));

    test("takes turns with the general executor, in scattered pages that held NaN", async () => {
      const allLogits = async (on) => {
        const rows = [];
        for (let position = 0; position < LENGTH; position += 10) {
          const logits = await valuesOf(on.step([segment(position, 10)]));
          for (let row = 0; row < 10; row++)
            rows.push(logits.subarray(row * VOCABULARY, (row + 1) * VOCABULARY));
        }
        return rows;
      };
      const cpu = await open(path, "cpu", format);
      const exact = await allLogits(cpu).finally(() => cpu.dispose());
      const general = (await allLogits(executor)).map((logits, position) =>
        relativeError(logits, exact[position]),
      );

      spoilMemory();
      const errors = [];
      for (let position = 0; position < LENGTH; position++) {
        const isChunk = position % 50 === 20;
        const step = isChunk
          ? executor.step([segment(position, 9, 1)])
          : executor.solo.step(segment(position, 1));
        if (isChunk) position += 8;
        errors.push(relativeError(await valuesOf(step), exact[position]));
      }
      // A few tokens magnify rounding, most of all where it picks another expert, so the worst is judged by the general executor's.
      expect(median(errors)).toBeLessThan(config.num_experts ? 0.06 : 0.015);
      expect(Math.max(...errors)).toBeLessThan(3 * Math.max(...general));
    });

    test("leaves the same bits after verifying a draft as after decoding it", async ({ skip }) => {
      skip(!executor.solo.verifies);
      const [start, count] = [50, 256];
      const run = async (launch) => {
        spoilMemory();
        await valuesOf(executor.step([segment(0, start, 1)]));
        const stint = executor.solo.begin([], PLACE.slot, { ...GREEDY, temperature: 1, seed: 1 });
        const text = [tokens[start]];
        const onResult = (token: number) => text.push(token);
        while (text.length <= count)
          await launch(stint, { ...PLACE, token: text.at(-1), position: start + text.length - 1, onResult });
        return {
          text,
          logits: await valuesOf(executor.solo.step({ ...segment(0, 1), position: start + count })),
        };
      };
      const plain = await run((stint, launch) => stint.decode(launch, 64, () => false));
      const draftAt = (position: number) => plain.text.slice(position - start + 1, position - start + 32);
      expect(await run((stint, launch) => stint.verify(launch, draftAt(launch.position)))).toEqual(plain);
    });
  });
});
