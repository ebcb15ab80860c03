// GGUF files on disk: what is read from them, and what is refused.
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { findGguf, isGguf } from "../../lib/llm/gguf/find.js";
import { fails } from "../hub/helpers.js";
import { scratchFolder } from "../support/hub/index.js";
import { ggufBytes, saved, tinyGguf, tinyShards, TYPES, u64 } from "./write.js";

const open = (path: string, options = {}) => findGguf(path, options, async () => undefined);

test("the stop tokens and sampling settings become a generation config", async () => {
  const { generationConfig } = await open(await saved(tinyGguf({ "general.sampling.top_p": 0.95 })));
  expect(generationConfig).toEqual({ eos_token_id: [0, 1], top_p: 0.95 });
});

test("keys that change nothing are accepted", async () => {
  const keys = {
    ...{ "llama.expert_count": 0, "llama.vocab_size": 8, "llama.rope.scaling.type": "none" },
    ...{ "quantize.imatrix.file": "x", "uploader.version": 2, "tokenizer.ggml.padding_token_id": -1 },
  };
  const [plain, remarked] = [await open(await saved(tinyGguf())), await open(await saved(tinyGguf(keys)))];
  expect(remarked.config).toEqual(plain.config);
});

test("a header of several megabytes is read, and the tensors are found after it", async () => {
  const tokens = Array.from({ length: 200_000 }, (_, id) => `token ${id}`);
  const long = tinyGguf({ "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": undefined });
  const norms = [];
  for (const bytes of [tinyGguf(), long]) {
    using norm = await (await open(await saved(bytes))).weights.load("norm.weight", "cpu");
    norms.push(await norm.toArray());
  }
  expect(norms[1]).toEqual(norms[0]);
});

test("Qwen3.5's last layer is its MTP head, and does not count as a layer", async () => {
  const keys = {
    ...{ block_count: 2, nextn_predict_layers: 1, context_length: 64, embedding_length: 8 },
    ...{ "attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-6, "ssm.conv_kernel": 4 },
    ...{ "ssm.group_count": 1, "ssm.time_step_rank": 1, "ssm.state_size": 8, "ssm.inner_size": 8 },
  };
  const bytes = ggufBytes(
    {
      "general.architecture": "qwen35",
      ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`qwen35.${key}`, value])),
    },
    {
      "blk.1.nextn.enorm.weight": [8],
      "blk.1.nextn.eh_proj.weight": [8, 16],
      "blk.1.attn_q.weight": [16, 8],
      "token_embd.weight": [4, 8],
    },
  );
  const { config, weights } = await open(await saved(bytes));
  expect(config).toMatchObject({ num_hidden_layers: 1, layer_types: ["linear_attention"] });
  expect([...weights.tensors.keys()]).toEqual([
    ...["mtp.pre_fc_norm_embedding.weight", "mtp.fc.weight", "mtp.layers.0.self_attn.q_proj.weight"],
    "embed_tokens.weight",
  ]);
  using norm = await weights.load("mtp.pre_fc_norm_embedding.weight", "cpu");
  expect((await norm.toArray())[1]).toBeCloseTo(Math.sin(1) - 1);
});

describe("shards", () => {
  const [first, second] = Object.keys(tinyShards("m"));

  test("open by any of their names, or by their folder", async () => {
    const folder = await scratchFolder({ ...tinyShards("m"), "mmproj-F16.gguf": "", "config.json": "{}" });
    for (const path of [join(folder, first), join(folder, second), folder]) {
      expect(isGguf(path)).toBe(true);
      const { weights, tokenizerPath } = await open(path);
      expect([weights.tensors.size, tokenizerPath]).toEqual([11, join(folder, first)]);
    }
  });

  test("must all be there, under their own names", async () => {
    const folder = await scratchFolder(tinyShards("m"));
    await rm(join(folder, second));
    await fails(open(join(folder, first)), "NOT_FOUND", /m-00002-of-00002.gguf does not exist/);
    await fails(open(await saved(tinyShards("m")[first])), "INVALID_FILE", /shard 1 of 2/);
  });
});

test("a source that is not one model says so", async () => {
  const folder = await scratchFolder({ "a.gguf": tinyGguf(), "b.gguf": tinyGguf() });
  await fails(open(folder), "INVALID_ARGUMENT", /a.gguf, b.gguf/);
  await fails(open("models/absent.gguf"), "NOT_FOUND", /models\/absent.gguf does not exist/);
  await fails(open(join(folder, "a.gguf"), { revision: "main" }), "INVALID_ARGUMENT", /no revision/);
});

test.each([
  [/the architecture "mamba"/, { "general.architecture": "mamba" }],
  [/the type "adapter"/, { "general.type": "adapter" }],
  [/the pre-tokenizer "viking"/, { "tokenizer.ggml.pre": "viking" }],
  [/no pre-tokenizer/, { "tokenizer.ggml.pre": undefined }],
  [/the tokenizer "bert"/, { "tokenizer.ggml.model": "bert" }],
  [/tokenizer.ggml.suppress_tokens/, { "tokenizer.ggml.suppress_tokens": [1] }],
  [/"llama.expert_count" set to 8/, { "llama.expert_count": 8 }],
  [/llama.attention.scale/, { "llama.attention.scale": 0.5 }],
  [/llama.rope.dimension_count/, { "llama.rope.dimension_count": 8 }],
  [/the rope scaling "ntk"/, { "llama.rope.scaling.type": "ntk" }],
  [/two kinds of rope/, { "llama.rope.scaling.factor": 2 }, { "rope_freqs.weight": [8] }],
  [/prism.hadamard.version/, { "prism.hadamard.version": 1 }],
  [/"output.weight" of type Q2_K.*Q4_K_M/, {}, { "output.weight": { shape: [8, 256], type: TYPES.Q2_K } }],
  [/of type number 999/, {}, { "output.weight": { shape: [8, 32], type: 999 } }],
  [/the tensor "blk.0.attn_q_norm.weight"/, {}, { "blk.0.attn_q_norm.weight": [16] }],
  [/the tensor "blk.1.attn_norm.weight"/, {}, { "blk.1.attn_norm.weight": [32] }],
  [/the tensor "constructor"/, {}, { constructor: [32] }],
])("an unsupported file is refused: %s", async (message, keys, tensors = {}) => {
  await fails(open(await saved(tinyGguf(keys, tensors))), "UNSUPPORTED_MODEL", message);
});

test.each([
  [/Git LFS pointer/, Buffer.from("version https://git-lfs.github.com/spec/v1\n")],
  [/does not start with "GGUF"/, Buffer.from("<!DOCTYPE html>")],
  [/little-endian/, Buffer.from("GGUF\0\0\0\x03")],
  [/lacks the key "llama.block_count"/, tinyGguf({ "llama.block_count": undefined })],
  [/llama.attention.head_count.*malformed/, tinyGguf({ "llama.attention.head_count": 0 })],
  [/8 tokens, and a "token_type" list of 1/, tinyGguf({ "tokenizer.ggml.token_type": [1] })],
  [/"blk.0.attn_q.weight" is float32 \[30, 32\]/, tinyGguf({}, { "blk.0.attn_q.weight": [30, 32] })],
  [/does not suit Q8_0/, tinyGguf({}, { "output.weight": { shape: [8, 30], type: TYPES.Q8_0 } })],
])("a malformed file is refused: %s", async (message, bytes) => {
  await fails(open(await saved(bytes)), "INVALID_FILE", message);
});

describe("damage", () => {
  const whole = tinyGguf();
  const headerBytes = whole.lastIndexOf(".weight") + 40;

  test("a file that is cut off anywhere is refused", async () => {
    const path = await saved(whole);
    const length = fc.oneof(fc.nat(headerBytes), fc.nat(whole.length - 1));
    const property = fc.asyncProperty(length, async (length) => {
      await writeFile(path, whole.subarray(0, length));
      await fails(open(path), "INVALID_FILE", length < 4 ? /GGUF/ : /cut off/);
    });
    await fc.assert(property, { seed: 1, numRuns: 80 });
  });

  test("a wild count anywhere in the header gives a KernelError or a model no larger than the file", async () => {
    const path = await saved(whole);
    const count = fc.oneof(
      fc.constantFrom(0n, 99_999n, 999_999n, 9_999_999n, 2n ** 31n, 2n ** 32n, 2n ** 64n - 1n),
      fc.bigInt(0n, 2n ** 64n - 1n),
    );
    // The file's own small numbers are most of its counts and lengths.
    const counts = [...whole.keys()].filter((at) => at < headerBytes && whole.readBigUInt64LE(at) < 100n);
    const place = fc.oneof(fc.constantFrom(8, 16), fc.constantFrom(...counts), fc.nat(headerBytes));
    // Zeros pass for an endless list of empty entries.
    const tail = Buffer.alloc(200_000);
    const before = process.resourceUsage().maxRSS;
    const property = fc.asyncProperty(place, count, async (at, count) => {
      await writeFile(path, Buffer.concat([whole.subarray(0, at), u64(count), whole.subarray(at + 8), tail]));
      const outcome = await open(path).catch((error) => error);
      if (outcome instanceof Error) return void expect(outcome.name).toBe("KernelError");
      const bytes = [...outcome.weights.tensors.values()].reduce((sum, { bytes }) => sum + bytes, 0);
      expect(bytes).toBeLessThan(whole.length + tail.length);
    });
    await fc.assert(property, { seed: 1, numRuns: 120 });
    expect((process.resourceUsage().maxRSS - before) / 1024).toBeLessThan(300);
  });
});
