// GGUF models on the Hub: which file a tag names, and what is fetched.
import { readdirSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { loadModel, loadTokenizer } from "node-kernels/llm";
import { expect, test, vi } from "vitest";
import { chooseModel } from "../../lib/llm/gguf/files.js";
import { findGguf } from "../../lib/llm/gguf/find.js";
import { fails, goOffline } from "../hub/helpers.js";
import { faults, useHub } from "../support/hub/index.js";
import { tinyGguf, tinyShards, TYPES } from "./write.js";

const REPO = "maker/model-GGUF";

async function hubWith(files) {
  const hub = await useHub();
  hub.publish(REPO, files, { type: "model", branch: "main" });
  const cached = () =>
    readdirSync(hub.cache, { recursive: true }).filter((path) => basename(dirname(path)) === "blobs");
  return Object.assign(hub, { cached });
}

const find = (source: string, beforeDownload = async () => undefined) => findGguf(source, {}, beforeDownload);

const PATHS = [
  ...["mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", "m-IQ4_XS.gguf", "m.q8_0.gguf", "imatrix.gguf"],
  ...["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "mtp-m-Q6_K.gguf", "README.md"],
  ...["Q6_K/m-Q6_K-00002-of-00002.gguf", "Q6_K/m-Q6_K-00001-of-00002.gguf"],
];

test.each([
  [undefined, "m-Q4_K_M.gguf"],
  ["F16", "m-F16.gguf"],
  ["Q8_0", "m.q8_0.gguf"],
  ["ud-q4_k_m", "m-UD-Q4_K_M.gguf"],
  ["Q6_K", "Q6_K/m-Q6_K-00001-of-00002.gguf"],
  ["m-BF16.gguf", "m-BF16.gguf"],
])("the tag %s names %s", (tag, path) => {
  expect(chooseModel(REPO, PATHS, tag)).toBe(path);
});

test("a missing tag lists those that exist", async () => {
  await hubWith(Object.fromEntries(PATHS.map((path) => [path, path])));
  await fails(find(`${REPO}:Q4_K`), "NOT_FOUND", /It has Q6_K, BF16, F16, IQ4_XS, Q4_K_M, UD-Q4_K_M, q8_0\./);
});

test("only the tag's shards are fetched, and they load offline afterwards", async () => {
  const hub = await hubWith({
    ...tinyShards("Q8_0/m é-Q8_0"),
    "m-Q4_K_M.gguf": tinyGguf(),
    "README.md": "#",
  });
  const beforeDownload = vi.fn();
  const online = await find(`${REPO}:Q8_0`, beforeDownload);
  expect(beforeDownload.mock.calls).toEqual([[online.config, 4 * (8 * 32 + 3 * 32 + 7 * 32 * 32)]]);
  expect(readdirSync(join(online.tokenizerPath, "../.."))).toEqual(["Q8_0"]);
  expect(hub.cached()).toHaveLength(2);

  hub.requests.length = 0;
  await find(`${REPO}:Q8_0`);
  expect(hub.requests.filter(({ path }) => path.includes("resolve"))).toEqual([]);
  goOffline();
  expect((await find(`${REPO}:Q8_0`)).config).toEqual(online.config);
  await fails(find(`${REPO}:Q4_K_M`), "NOT_CACHED");
});

test.each([
  [/pre-tokenizer "viking"/, tinyGguf({ "tokenizer.ggml.pre": "viking" })],
  [/type Q2_K/, tinyGguf({}, { "output.weight": { shape: [2000, 256], type: TYPES.Q2_K } })],
])("a file is refused by its header, before it is fetched: %s", async (message, bytes) => {
  const hub = await hubWith({ "m-Q4_K_M.gguf": bytes });
  await fails(find(`${REPO}:Q4_K_M`), "UNSUPPORTED_MODEL", message);
  expect(hub.cached()).toEqual([]);
});

test("a tokenizer needs only the start of the file, and is kept for use offline", async () => {
  const hub = await hubWith({ "m-Q4_K_M.gguf": tinyGguf({}, { "output.weight": [20_000, 32] }) });
  const path = (await loadTokenizer(`${REPO}:Q4_K_M`)).folder;
  expect([statSync(path).size, hub.cached()]).toEqual([2 ** 20, []]);
  goOffline();
  const tokenizer = await loadTokenizer(REPO);
  expect(tokenizer.encode("ab ab")).toEqual([5, 6]);
});

test("a cached tag still loads offline after another is fetched from a newer commit", async () => {
  const hub = await hubWith({ "m-Q4_K_M.gguf": tinyGguf() });
  const old = await find(`${REPO}:Q4_K_M`);
  const update = (name: string) => tinyGguf({ "general.name": name });
  const files = { "m-Q4_K_M.gguf": update("4"), "m-Q8_0.gguf": update("8") };
  hub.publish(REPO, files, { type: "model", branch: "main" });
  await find(`${REPO}:Q8_0`);
  goOffline();
  expect((await find(`${REPO}:Q4_K_M`)).tokenizerPath).toBe(old.tokenizerPath);
});

test("the caller may refuse a model that would not fit", async () => {
  const hub = await hubWith({ "m-Q4_K_M.gguf": tinyGguf() });
  const refusal = new RangeError("too large");
  await expect(find(REPO, () => Promise.reject(refusal))).rejects.toBe(refusal);
  expect(hub.cached()).toEqual([]);
});

test("a repo with only GGUF files needs no tag, and survives a cut while its header is read", async () => {
  const hub = await hubWith({ "model.gguf": tinyGguf(), "config.json": '{ "model_type": "llama" }' });
  hub.inject(/model\.gguf|storage/, faults.cutAfter(100), 2);
  using model = await loadModel(REPO, { device: "cpu" });
  expect(await model.logits(model.tokenizer.encode("ab ab"))).toHaveLength(8);
});
