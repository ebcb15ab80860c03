// Writes small GGUF files, including ones that no real tool would write.
import { join } from "node:path";
import { ggufHeader, paddedLength, u64 } from "../../scripts/bench/support/gguf-header.js";
import { scratchFolder } from "../support/hub/index.js";

export const TYPES = { F32: 0, Q8_0: 8, Q2_K: 10 };
export { u64 };

/** Each tensor is its shape, outermost first, and optionally its type. A key or tensor that is undefined is left out. */
export function ggufBytes(keys: object, tensors: object = {}): Buffer {
  let offset = 0;
  const entries = Object.entries(tensors)
    .filter(([, entry]) => entry !== undefined)
    .map(([name, entry]) => {
      const { shape, type = TYPES.F32 } = Array.isArray(entry) ? { shape: entry } : entry;
      const count = shape.reduce((product, size) => product * size, 1);
      const values = Float32Array.from({ length: count }, (_, i) => Math.sin(offset + i));
      const bytes = paddedLength(values.byteLength);
      offset += bytes;
      return { name, shape, type, bytes, data: Buffer.concat([Buffer.from(values.buffer)], bytes) };
    });
  return Buffer.concat([ggufHeader(keys, entries), ...entries.map(({ data }) => data)]);
}

export async function saved(bytes: Buffer): Promise<string> {
  return join(await scratchFolder({ "model.gguf": bytes }), "model.gguf");
}

/** Token types. */
export const [NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE] = [1, 2, 3, 4, 5, 6];

export const LLAMA_KEYS = {
  "general.architecture": "llama",
  "llama.block_count": 1,
  "llama.context_length": 64,
  "llama.embedding_length": 32,
  "llama.feed_forward_length": 32,
  "llama.attention.head_count": 2,
  "llama.attention.layer_norm_rms_epsilon": 1e-5,
  "tokenizer.ggml.model": "gpt2",
  "tokenizer.ggml.pre": "smollm",
  "tokenizer.ggml.tokens": ["<|im_end|>", "<|endoftext|>", "a", "b", "Ġ", "ab", "Ġab", "[PAD7]"],
  "tokenizer.ggml.token_type": [CONTROL, CONTROL, NORMAL, NORMAL, NORMAL, NORMAL, NORMAL, UNUSED],
  "tokenizer.ggml.merges": ["a b", "Ġ ab"],
  "tokenizer.ggml.eos_token_id": 0,
};

const matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
export const LLAMA_TENSORS = {
  "token_embd.weight": [8, 32],
  "output_norm.weight": [32],
  "blk.0.attn_norm.weight": [32],
  "blk.0.ffn_norm.weight": [32],
  ...Object.fromEntries(matrices.map((name) => [`blk.0.${name}.weight`, [32, 32]])),
};

/** A Llama of one layer, with these changes. */
export const tinyGguf = (keys = {}, tensors = {}) =>
  ggufBytes({ ...LLAMA_KEYS, ...keys }, { ...LLAMA_TENSORS, ...tensors });

/** The same model in two files, by their names. */
export function tinyShards(stem: string): Record<string, Buffer> {
  const tensors = Object.entries(LLAMA_TENSORS);
  const shard = (no: number, keys: object, part) => [
    `${stem}-0000${no + 1}-of-00002.gguf`,
    ggufBytes(
      { ...keys, "split.no": no, "split.count": 2, "split.tensors.count": tensors.length },
      Object.fromEntries(part),
    ),
  ];
  return Object.fromEntries([shard(0, LLAMA_KEYS, tensors.slice(0, 5)), shard(1, {}, tensors.slice(5))]);
}
