// Which stored tensors become the model's weights. The rules are those of `from_pretrained` in transformers 5.
import { readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { saveSafetensors, Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { describe, expect, test, vi } from "vitest";
import { weightFiles } from "../../lib/llm/checkpoint/weight-files.js";
import { findModel } from "../../lib/llm/find-model.js";
import { checkWeights } from "../../lib/llm/spec/check-weights.js";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { useHub } from "../support/hub/index.js";
import { failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";

const folder = useFolders();
const [HEAD, EMBEDDING, INDEX] = [
  "lm_head.weight",
  "model.embed_tokens.weight",
  "model.safetensors.index.json",
];
// Several of the chunks in which two matrices are compared.
const SHAPE = [10_000, 64];

/** A matrix of zeros that ends in `last`, by which the tests know it. */
function matrix(last: number) {
  const values = new Float32Array(SHAPE[0] * SHAPE[1]);
  values[values.length - 1] = last;
  return Tensor.from(values, { shape: SHAPE, device: "cpu" });
}

/** `files` gives each safetensors file its matrices, and each index its shards. */
async function write(files: Record<string, Record<string, number> | string[]>, config: object) {
  const path = folder();
  writeFileSync(join(path, "config.json"), JSON.stringify(config));
  for (const [name, content] of Object.entries(files)) {
    const entries = Object.entries(content);
    if (Array.isArray(content))
      writeFileSync(join(path, name), JSON.stringify({ weight_map: { ...content } }));
    else
      await saveSafetensors(
        join(path, name),
        Object.fromEntries(entries.map(([key, last]) => [key, matrix(last)])),
      );
  }
  return path;
}

async function chosen(source: string) {
  const found = await findModel(source, {}, async () => undefined);
  const weights = await found.openWeights();
  try {
    // These checkpoints have only the two matrices.
    const spec = checkWeights({ ...found.spec, layers: [], norm: found.spec.embedding }, weights);
    const lastOf = async ({ name }) => (await (await weights.load(name, "cpu")).toArray()).at(-1);
    return {
      embedding: await lastOf(spec.embedding),
      head: await lastOf(spec.head),
      tied: spec.head === spec.embedding,
    };
  } finally {
    await weights.close();
  }
}

const llama = (changes = {}) => tinyLlama({ vocab_size: SHAPE[0], tie_word_embeddings: true, ...changes });
const shared = (value: number) => ({ embedding: value, head: value, tied: true });

describe("tied embeddings", () => {
  test.each([
    ["the embedding alone", { [EMBEDDING]: 1 }, shared(1)],
    ["the LM head alone", { [HEAD]: 2 }, shared(2)],
    ["two equal matrices", { [EMBEDDING]: 1, [HEAD]: 1 }, shared(1)],
    ["two that differ in one weight", { [EMBEDDING]: 1, [HEAD]: 2 }, { embedding: 1, head: 2, tied: false }],
    [
      "a head under `model.`",
      { "embed_tokens.weight": 1, [`model.${HEAD}`]: 2 },
      { embedding: 1, head: 2, tied: false },
    ],
  ])("with %s", async (_, tensors, expected) => {
    expect(await chosen(await write({ "model.safetensors": tensors }, llama()))).toEqual(expected);
  });

  test.each([true, false])(
    "may be declared in either part of a multimodal config: outer %s",
    async (outer) => {
      const config = tinyHybrid({ vocab_size: SHAPE[0] });
      config.tie_word_embeddings = outer;
      config.text_config.tie_word_embeddings = !outer;
      const files = { "model.safetensors": { "model.language_model.embed_tokens.weight": 1 } };
      expect(await chosen(await write(files, config))).toEqual(shared(1));
    },
  );
});

describe.each(["a folder", "the Hub"])("the weight files in %s", (place) => {
  const [a, b, single] = [1, 2, 3].map((value) => ({ [EMBEDDING]: value }));
  const shards = { "a.safetensors": a, "b.safetensors": b };
  const all = { ...shards, "model.safetensors": single };

  test.each([
    ["the single file, before an index", { ...all, [INDEX]: ["a.safetensors"] }, undefined, 3],
    [
      "the single file, though an index is stale",
      { ...all, [INDEX]: ["gone.safetensors", "../x"] },
      undefined,
      3,
    ],
    ["only the shards in the index", { ...shards, [INDEX]: ["a.safetensors"] }, undefined, 1],
    [
      "the last shard by name that has the tensor",
      { ...shards, [INDEX]: ["b.safetensors", "a.safetensors"] },
      undefined,
      2,
    ],
    ["the file that the config names", all, "a.safetensors", 1],
    [
      "the index that the config names",
      { ...all, "x.safetensors.index.json": ["b.safetensors"] },
      "x.safetensors.index.json",
      2,
    ],
  ])("are %s", async (_, files, transformers_weights, value) => {
    let source = await write(files, { ...llama(), transformers_weights });
    if (place === "the Hub") {
      const contents = readdirSync(source).map((name) => [name, readFileSync(join(source, name))]);
      (await useHub()).publish((source = "acme/tiny"), Object.fromEntries(contents), {
        type: "model",
        branch: "main",
      });
    }
    expect(await chosen(source)).toEqual(shared(value));
    if (place === "the Hub") {
      const { tokenizerPath: folder } = await findModel(source, {}, async () => undefined);
      const weights = await weightFiles(folder, transformers_weights);
      expect(readdirSync(folder).filter((name) => name.endsWith(".safetensors"))).toEqual(weights);
    }
  });
});

test.each(["special_tokens_map.json", "hf_quant_config.json"])(
  "%s is fetched, but a cache without it still loads offline",
  async (name) => {
    const hub = await useHub();
    const files = {
      "config.json": JSON.stringify(llama()),
      "model.safetensors": "x",
      [name]: "{}",
    };
    hub.publish("acme/tiny", files, { type: "model", branch: "main" });
    const find = () => findModel("acme/tiny", {}, async () => undefined);
    const link = join((await find()).tokenizerPath, name);
    for (const path of [realpathSync(link), link]) rmSync(path);
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(readdirSync((await find()).tokenizerPath)).toEqual(["config.json", "model.safetensors"]);
  },
);

test("bad sampling defaults are refused before the weights are looked for", async () => {
  const path = await write({}, llama());
  writeFileSync(join(path, "generation_config.json"), '{ "top_p": 90 }');
  await expect(loadModel(path)).rejects.toMatchObject(failure("INVALID_FILE", /top_p/));
});

test.each(["../other.safetensors", "pytorch_model.bin"])(
  "a config that names %s is refused",
  async (name) => {
    const path = await write({}, { ...llama(), transformers_weights: name });
    await expect(loadModel(path)).rejects.toMatchObject(failure("INVALID_FILE", /transformers_weights/));
  },
);

describeEachDevice("a checkpoint whose config wrongly ties the embeddings", (device) => {
  test("gives the logits of its own LM head", async () => {
    const path = await writeRandomModel(folder(), tinyLlama());
    using untied = await loadModel(path, { device, maxContext: 16 });
    writeFileSync(join(path, "config.json"), JSON.stringify(tinyLlama({ tie_word_embeddings: true })));
    using declaredTied = await loadModel(path, { device, maxContext: 16 });
    expect(await declaredTied.logits([1, 2, 3])).toEqual(await untied.logits([1, 2, 3]));
  });
});
