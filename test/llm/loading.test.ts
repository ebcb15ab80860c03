// What is refused before a GPU is needed.
import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadModel } from "node-kernels/llm";
import { describe, expect, test } from "vitest";
import { readConfig } from "../../lib/llm/checkpoint/config.js";
import { settingsOf } from "../../lib/llm/sampling/options.js";
import { parametersOf, requiredParameters } from "../../lib/llm/spec/spec.js";
import { llama, MODEL_SHAPES } from "../../scripts/bench/support/model-shapes.js";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { useHub } from "../support/hub/index.js";
import { runNode } from "../support/process.js";
import { collect, failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";

const folder = useFolders();

function withConfig(config: object | string) {
  const path = folder();
  writeFileSync(join(path, "config.json"), typeof config === "string" ? config : JSON.stringify(config));
  return path;
}

describe("config.json", () => {
  test.each([
    [{ model_type: "gpt2" }, "UNSUPPORTED_MODEL", /"gpt2".*llama/],
    [tinyLlama({ quantization_config: { quant_method: "hqq" } }), "UNSUPPORTED_MODEL", /quantised|hqq/],
    [tinyLlama({ hidden_act: "xielu" }), "UNSUPPORTED_MODEL", /xielu/],
    [tinyLlama({ rope_scaling: { type: "dynamic", factor: 4 } }), "UNSUPPORTED_MODEL", /dynamic/],
    [tinyLlama({ rope_scaling: { type: "yarn", factor: 4, alpha: 9 } }), "UNSUPPORTED_MODEL", /alpha/],
    [tinyLlama({ is_causal: false }), "UNSUPPORTED_MODEL", /is_causal/],
    [tinyLlama({ per_layer_config: { 0: { head_dim: 8 } } }), "UNSUPPORTED_MODEL", /per_layer_config/],
    [{ model_type: "gemma3_text", use_bidirectional_attention: true }, "UNSUPPORTED_MODEL", /bidirectional/],
    [tinyLlama({ num_hidden_layers: 1e9 }), "UNSUPPORTED_MODEL", /num_hidden_layers/],
    [tinyLlama({ model_type: "qwen3_moe", num_experts: 1e9 }), "UNSUPPORTED_MODEL", /num_experts/],
    [tinyLlama({ head_dim: 512 }), "UNSUPPORTED_MODEL", /head_dim 512/],
    [
      tinyHybrid({ layer_types: ["sliding_attention", "full_attention"] }),
      "UNSUPPORTED_MODEL",
      /sliding_attention/,
    ],
    [tinyHybrid({ num_hidden_layers: 3 }), "INVALID_FILE", /3 layers and 2 layer_types/],
    [tinyLlama({ num_key_value_heads: 3 }), "INVALID_FILE", /do not divide/],
    [tinyLlama({ hidden_size: "64" }), "INVALID_FILE", /hidden_size/],
    [tinyLlama({ rope_scaling: { rope_type: "llama3" } }), "INVALID_FILE", /factor/],
    ["{", "INVALID_FILE", /cannot be parsed/],
  ])("is refused: %#", async (config, code, message) => {
    await expect(loadModel(withConfig(config))).rejects.toMatchObject(failure(code, message));
  });

  test("reads the same with a BOM and CRLF, and in the newer spelling of rope", async () => {
    const { rope_theta, rope_scaling, ...rest } = llama();
    const newer = { ...rest, rope_parameters: { rope_theta, ...rope_scaling } };
    const saved = `\ufeff${JSON.stringify(newer, null, 2).replaceAll("\n", "\r\n")}`;
    expect(await readConfig(withConfig(saved))).toEqual(await readConfig(withConfig(llama())));
  });

  test("gathers stop tokens from the generation config too", async () => {
    const path = withConfig(tinyHybrid({ eos_token_id: 5 }));
    writeFileSync(join(path, "generation_config.json"), '{ "eos_token_id": [6, 7] }');
    expect((await readConfig(path)).spec.stopTokens).toEqual([5, 6, 7]);
  });

  test("of Qwen3.5-0.8B accounts for the parameters of its language model and prediction head", async () => {
    const { spec } = await readConfig(withConfig(MODEL_SHAPES["Qwen3.5-0.8B"]));
    const count = (sources) => sources.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b), 0);
    expect(count(requiredParameters(spec))).toBe(752_393_024);
    const predictor = [...parametersOf(spec.predictor)];
    expect([predictor.length, count(predictor)]).toEqual([15, 20_452_864]);
  });
});

describe("a checkpoint", () => {
  const name = "model.language_model.layers.1.mlp.up_proj.weight";

  test.each([
    [
      "lacks a tensor",
      (tensors) => delete tensors[name],
      "INVALID_FILE",
      'no tensor "layers.1.mlp.up_proj.weight"',
    ],
    [
      "has a bias that its config lacks",
      (tensors) => (tensors[name.replace("weight", "bias")] = tensors[name].select(1, 0)),
      "UNSUPPORTED_MODEL",
      "up_proj.bias",
    ],
    [
      "has a layer too many",
      (tensors) => (tensors[name.replace("1", "2")] = tensors[name]),
      "UNSUPPORTED_MODEL",
      "layers.2",
    ],
    ["lacks an untied head", (tensors) => delete tensors["lm_head.weight"], "INVALID_FILE", "lm_head"],
    [
      "has a misshapen one",
      (tensors) => (tensors[name] = tensors[name].transpose()),
      "INVALID_FILE",
      /\[64, 96\].*\[96, 64\]/,
    ],
    [
      "has an integer one",
      (tensors) => (tensors[name] = tensors[name].to("int8")),
      "UNSUPPORTED_MODEL",
      /int8/,
    ],
  ])("that %s is refused", async (_, edit, code, message) => {
    const path = await writeRandomModel(folder(), tinyHybrid(), { edit, shards: 2 });
    await expect(loadModel(path)).rejects.toMatchObject(failure(code, message));
  });

  test("with a shard that is cut off, missing or outside the folder is refused", async () => {
    const path = await writeRandomModel(folder(), tinyLlama(), { shards: 2 });
    truncateSync(join(path, "model-1.safetensors"), 5000);
    await expect(loadModel(path)).rejects.toMatchObject(failure("INVALID_FILE", /cut off/));
    rmSync(join(path, "model-1.safetensors"));
    await expect(loadModel(path)).rejects.toMatchObject(failure("NOT_FOUND", /model-1/));
    writeFileSync(join(path, "model.safetensors.index.json"), '{ "weight_map": { "a": "../other" } }');
    await expect(loadModel(path)).rejects.toMatchObject(failure("INVALID_FILE", /inside the folder/));
  });
});

test("loadModel checks its arguments", async () => {
  const path = withConfig(tinyLlama({ max_position_embeddings: 100 }));
  await expect(loadModel("./no/such/folder")).rejects.toMatchObject(failure("NOT_FOUND", /neither a folder/));
  await expect(loadModel(folder())).rejects.toMatchObject(failure("NOT_FOUND", /config\.json/));
  await expect(loadModel(path, { maxContext: 101 })).rejects.toMatchObject(
    failure("INVALID_ARGUMENT", /at most 100/),
  );
  await expect(loadModel(path, { context: 5 })).rejects.toMatchObject(
    failure("INVALID_ARGUMENT", /maxContext/),
  );
});

test("bad sampling settings are refused before any weight is loaded", async () => {
  const path = await writeRandomModel(folder(), tinyLlama());
  writeFileSync(join(path, "generation_config.json"), JSON.stringify({ top_p: 95 }));
  const phases = [];
  await expect(loadModel(path, { onProgress: ({ phase }) => phases.push(phase) })).rejects.toMatchObject(
    failure("INVALID_FILE", /top_p/),
  );
  expect(phases).toEqual([]);
});

describe("a model on the Hub", () => {
  test("has its weights fetched only where it can run, and nothing else", async () => {
    const hub = await useHub();
    const wide = { num_hidden_layers: 8, num_attention_heads: 16, num_key_value_heads: 16, head_dim: 128 };
    const path = await writeRandomModel(folder(), tinyLlama({ ...wide, max_position_embeddings: 2 ** 24 }));
    const files = Object.fromEntries(
      ["config.json", "model.safetensors"].map((name) => [name, readFileSync(join(path, name))]),
    );
    hub.publish(
      "acme/tiny",
      { ...files, "pytorch_model.bin": Buffer.alloc(1 << 20) },
      { type: "model", branch: "main" },
    );
    const totals = new Set();
    const onProgress = ({ phase, total }) => phase === "download" && totals.add(total);
    const sizes = Object.values(files).map(({ length }) => length);
    // The KV cache for this context would take over a terabyte.
    await expect(loadModel("acme/tiny", { onProgress, maxContext: 2 ** 24 })).rejects.toMatchObject(
      failure("OUT_OF_MEMORY", /Lower maxContext/),
    );
    expect([...totals]).toEqual(sizes.slice(0, 1));
    using model = await loadModel("acme/tiny", { onProgress, maxContext: 16 });
    expect((await collect(model.generate([1], { maxTokens: 2 }))).ids).toHaveLength(2);
    expect([...totals]).toEqual(sizes);
  });
});

describe("the options of generate", () => {
  const settings = (options) => settingsOf("generate", options, { vocabularySize: 10, stopTokens: [3] });

  test("are greedy unless they ask for sampling", () => {
    expect(settings({}).sampling).toMatchObject({ temperature: 0, stopTokens: [3] });
    expect(settings({ topP: 0.9 }).sampling.temperature).toBe(1);
    expect(settings({ topK: 5, temperature: 0 }).sampling.temperature).toBe(0);
  });

  test.each([
    { temperature: -1 },
    { temperature: NaN },
    { topP: 2 },
    { topK: 1.5 },
    { maxTokens: "9" },
    { stop: [""] },
    { stopTokens: [10] },
    { max_tokens: 1 },
  ])("refuse %o", (options) => {
    expect(() => settings(options)).toThrow(
      expect.objectContaining(failure("INVALID_ARGUMENT", Object.keys(options)[0])),
    );
  });
});

test.each([
  [["generate", "./none", "Hi", "--top-p", "2"], /--top-p.*from 0 to 1/],
  [["generate", "./none", "Hi", "--max-tokens", ""], /--max-tokens.*whole number/],
  [["serve", "./none", "--max-context", "0"], /--max-context.*from 1 up/],
])("the command refuses %j by the library's rule, before it loads a model", async (args, message) => {
  const { code, stderr } = await runNode(["dist/cli/main.js", ...args]);
  expect([code === 0, stderr]).toEqual([false, expect.stringMatching(message)]);
});
