// What is refused before a GPU is needed.
import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadModel } from "node-kernels/llm";
import { describe, expect, test } from "vitest";
import { readConfig } from "../../lib/llm/checkpoint/config.js";
import { layOut } from "../../lib/llm/checkpoint/layout.js";
import { sourcesOf } from "../../lib/llm/engine/load-weights.js";
import { settingsOf } from "../../lib/llm/sampling/options.js";
import { llama, MODEL_SHAPES } from "../../scripts/bench/support/model-shapes.js";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { hasGpu } from "../support/gpu.js";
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
    [{ model_type: "qwen3_moe" }, "UNSUPPORTED_MODEL", /"qwen3_moe".*llama/],
    [tinyLlama({ quantization_config: { quant_method: "awq" } }), "UNSUPPORTED_MODEL", /quantised/],
    [tinyLlama({ attention_bias: true }), "UNSUPPORTED_MODEL", /attention_bias/],
    [tinyLlama({ hidden_act: "gelu" }), "UNSUPPORTED_MODEL", /gelu/],
    [tinyLlama({ rope_scaling: { type: "yarn", factor: 4 } }), "UNSUPPORTED_MODEL", /yarn/],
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
    expect((await readConfig(path)).stopTokens).toEqual([5, 6, 7]);
  });

  test("of Qwen3.5-0.8B accounts for the parameters of its language model and prediction head", async () => {
    const config = await readConfig(withConfig(MODEL_SHAPES["Qwen3.5-0.8B"]));
    const count = (sources) => sources.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b), 0);
    expect(count(sourcesOf(layOut(config, 1)))).toBe(752_393_024);
    const named = new Map(sourcesOf(layOut(config, 1, true)).map((source) => [source.name, source]));
    const predictor = [...named.values()].filter(({ name }) => name.startsWith("mtp."));
    expect([predictor.length, count(predictor)]).toEqual([15, 20_452_864]);
  });
});

describe("a checkpoint", () => {
  const name = "model.language_model.layers.1.mlp.up_proj.weight";

  test.each([
    ["lacks a tensor", (tensors) => delete tensors[name], "INVALID_FILE", `no tensor "${name}"`],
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

describe("a model on the Hub", () => {
  test("has its weights fetched only where it can run, and nothing else", async () => {
    const hub = await useHub();
    const path = await writeRandomModel(folder(), tinyLlama());
    const files = Object.fromEntries(
      ["config.json", "model.safetensors"].map((name) => [name, readFileSync(join(path, name))]),
    );
    hub.publish(
      "acme/tiny",
      { ...files, "pytorch_model.bin": Buffer.alloc(1 << 20) },
      { type: "model", branch: "main" },
    );
    const totals = new Set();
    const loading = loadModel("acme/tiny", {
      onProgress: ({ phase, total }) => phase === "download" && totals.add(total),
    });
    if (hasGpu) {
      using model = await loading;
      expect((await collect(model.generate([1], { maxTokens: 2 }))).ids).toHaveLength(2);
    } else {
      await expect(loading).rejects.toMatchObject(failure("NO_DEVICE", /language model needs/));
    }
    expect([...totals]).toEqual(
      Object.values(files)
        .slice(0, hasGpu ? 2 : 1)
        .map(({ length }) => length),
    );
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
