import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { loadSafetensors, memoryStats, saveSafetensors, scope } from "node-kernels";
import { loadEmbedder } from "node-kernels/llm";
import { assertClose } from "node-kernels/testing";
import { expect, test, vi } from "vitest";
import { snapshot } from "../builder/helpers.js";
import { expectFailure } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";
import { scratchFolder, useHub } from "../support/hub/index.js";
import { decodeVectors, expected, TINY } from "./references.js";

const { texts } = expected;
const usual = decodeVectors(expected.tiny[0].vectors);
const jsonOf = (name: string) => JSON.parse(readFileSync(join(TINY, name), "utf8"));

/** The tiny checkpoint's files, with some replaced by JSON. Null removes one. */
function filesWith(changes: Record<string, unknown> = {}) {
  const files = new Map(Object.keys(snapshot(TINY)).map((name) => [name, readFileSync(join(TINY, name))]));
  for (const [name, content] of Object.entries(changes)) {
    if (content === null) files.delete(name);
    else files.set(name, Buffer.from(JSON.stringify(content)));
  }
  return Object.fromEntries(files);
}

describeEachDevice("a tiny XLM-RoBERTa", (device) => {
  const close = device === "cpu" ? { atol: 2e-5, rtol: 1e-5 } : { atol: 0.02, rtol: 0.01 };

  test.for(expected.tiny)("$name gives the vectors of sentence-transformers", async ({ files, vectors }) => {
    using model = await loadEmbedder(await scratchFolder(filesWith(files)), { device });
    await assertClose(await model.embed(texts), decodeVectors(vectors), close);
  });

  test("gives a text the same vector in any batch, also when calls overlap", async () => {
    using model = await loadEmbedder(TINY, { device });
    const order = Array.from({ length: device === "cpu" ? 90 : 1500 }, (_, i) => (i * i + (i >> 2)) % 4);
    const calls = [order, [2], [], order.toReversed()];
    const results = await Promise.all(calls.map((call) => model.embed(call.map((index) => texts[index]))));
    for (const [index, call] of calls.entries())
      await assertClose(
        results[index],
        call.map((text) => usual[text]),
        close,
      );
    expect(results[0][1].buffer.byteLength).toBe(4 * model.dimension);
  });

  test("takes a prompt, a length and a dtype", async () => {
    using model = await loadEmbedder(TINY, { device, maxLength: 48, dtype: "float16" });
    expect([model.maxLength, model.dtype, model.device]).toEqual([48, "float16", device]);
    expect(await model.embed(["b"], { prompt: "a " })).toEqual(await model.embed(["a b"]));
    const [short, , , long] = await model.embed(texts);
    expect(long.every(Number.isFinite)).toBe(true);
    expect(long).not.toEqual(usual[3]);
    await assertClose(short, usual[0], { atol: 0.03 });
  });

  test("outlasts the scope that loaded it, and leaves no tensor behind", async () => {
    const before = memoryStats(device).liveBlocks;
    const model = await scope(async () => ({ embedder: await loadEmbedder(TINY, { device }) }).embedder);
    const loaded = memoryStats(device).liveBlocks;
    await model.embed(texts);
    expect(memoryStats(device).liveBlocks).toBeLessThanOrEqual(loaded);
    model.dispose();
    expect(memoryStats(device).liveBlocks).toBeLessThanOrEqual(before);
    await expectFailure(model.embed(texts), "DISPOSED", /embedder/);
  });
});

test("weights may have a task's prefix and the oldest names, in several shards", async () => {
  const stored = Object.entries(await loadSafetensors(join(TINY, "model.safetensors"), { device: "cpu" }));
  const renamed = stored.map(([name, tensor]) => [
    `roberta.${name.replace("Norm.weight", "Norm.gamma")}`,
    tensor,
  ]);
  const weight_map = Object.fromEntries(renamed.map(([name], i) => [name, `${i % 2}.safetensors`]));
  const folder = await scratchFolder(filesWith({ "model.safetensors.index.json": { weight_map } }));
  rmSync(join(folder, "model.safetensors"));
  for (const shard of [0, 1]) {
    const tensors = Object.fromEntries(renamed.filter((_, i) => i % 2 === shard));
    await saveSafetensors(join(folder, `${shard}.safetensors`), tensors);
  }
  using model = await loadEmbedder(folder, { device: "cpu" });
  await assertClose(await model.embed(texts), usual, { atol: 2e-5 });
});

test("a repo loads from the Hub, and then from the cache alone", async () => {
  const hub = await useHub();
  const { files, vectors } = expected.tiny.find(({ name }) => name.includes("older pooling"));
  hub.publish("owner/tiny", filesWith(files), { type: "model", branch: "main" });
  for (const offline of ["0", "1"]) {
    vi.stubEnv("HF_HUB_OFFLINE", offline);
    using model = await loadEmbedder("owner/tiny", { device: "cpu" });
    await assertClose(await model.embed(texts), decodeVectors(vectors), { atol: 2e-5, rtol: 1e-5 });
  }
});

const configWith = (changes: object) => ({ "config.json": { ...jsonOf("config.json"), ...changes } });
const dense = { path: "2_Dense", type: "sentence_transformers.models.Dense" };

test.for([
  [configWith({ model_type: "mpnet" }), "UNSUPPORTED_MODEL", /model type "mpnet".*only bert/],
  [
    { ...configWith({ architectures: ["XLMRobertaForSequenceClassification"] }), "modules.json": null },
    "UNSUPPORTED_MODEL",
    /reranker/,
  ],
  [configWith({ position_embedding_type: "relative_key" }), "UNSUPPORTED_MODEL", /position_embedding_type/],
  [configWith({ auto_map: { AutoModel: "own.Model" } }), "UNSUPPORTED_MODEL", /own Python code/],
  [configWith({ num_attention_heads: 4 }), "UNSUPPORTED_MODEL", /head size/],
  [configWith({ intermediate_size: 25 }), "INVALID_FILE", /\[25, 16\], but the weights have \[24, 16\]/],
  [configWith({ num_hidden_layers: 3 }), "INVALID_FILE", /layer\.2.*none/],
  [{ "modules.json": [...jsonOf("modules.json"), dense] }, "UNSUPPORTED_MODEL", /Pooling, Dense/],
  [{ "1_Pooling/config.json": { pooling_mode: "weightedmean" } }, "UNSUPPORTED_MODEL", /weightedmean/],
  [{ "1_Pooling/config.json": null }, "NOT_FOUND", /1_Pooling/],
  [{ "tokenizer.json": null }, "NOT_FOUND", /tokenizer\.json/],
  [{ "model.safetensors": null }, "NOT_FOUND", /safetensors format/],
])("a checkpoint that would give wrong vectors is refused: %#", async ([changes, code, message]) => {
  const folder = await scratchFolder(filesWith(changes));
  const before = memoryStats("cpu").liveBlocks;
  await expectFailure(loadEmbedder(folder, { device: "cpu" }), code, message);
  expect(memoryStats("cpu").liveBlocks).toBeLessThanOrEqual(before);
});

test("bad arguments are refused, and a signal stops the work", async () => {
  await expectFailure(loadEmbedder(TINY, { maxLength: 49 }), "INVALID_ARGUMENT", /at most 48/);
  await expectFailure(loadEmbedder(TINY, { dtype: "int8" }), "INVALID_ARGUMENT", /dtype/);
  await expectFailure(loadEmbedder("no such folder"), "NOT_FOUND");
  const pooling = { "1_Pooling/config.json": { include_prompt: false } };
  using model = await loadEmbedder(await scratchFolder(filesWith(pooling)), { device: "cpu" });
  for (const bad of ["one text", [1], new Array(2)])
    await expectFailure(model.embed(bad), "INVALID_ARGUMENT");
  await expectFailure(model.embed(["a"], { prompt: "b" }), "UNSUPPORTED_MODEL", /prompt/);

  const controller = new AbortController();
  const embedding = model.embed(Array(100).fill(texts[3]), { signal: controller.signal });
  setImmediate(() => controller.abort());
  await expectFailure(embedding, "ABORTED");
});
