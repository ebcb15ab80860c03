// Writes small GGUF files, including ones that no real tool would write.
import { join } from "node:path";
import { scratchFolder } from "../support/hub/index.js";

export const TYPES = { F32: 0, Q8_0: 8, Q2_K: 10 };
const ALIGNMENT = 32;

const u32 = (value: number) => Buffer.from(Int32Array.of(value).buffer);
export const u64 = (value: number | bigint) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const string = (text: string) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);
const padded = (bytes: Buffer) => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);

/** A value's type and bytes. An array of numbers is of float32 if any of them is not whole. */
function encode(value, isFloat = !Number.isInteger(value)): [number, Buffer] {
  if (typeof value === "string") return [8, string(value)];
  if (typeof value === "boolean") return [7, Buffer.of(Number(value))];
  if (!Array.isArray(value))
    return isFloat ? [6, Buffer.from(Float32Array.of(value).buffer)] : [5, u32(value)];
  const hasFloats = !value.every(Number.isInteger);
  const items = value.map((item) => encode(item, hasFloats));
  return [9, Buffer.concat([u32(items[0]?.[0] ?? 8), u64(items.length), ...items.map(([, bytes]) => bytes)])];
}

/** Each tensor is its shape, outermost first, and optionally its type. A key or tensor that is undefined is left out. */
export function ggufBytes(keys: object, tensors: object = {}): Buffer {
  const [pairs, entries] = [keys, tensors].map((all) =>
    Object.entries(all).filter(([, x]) => x !== undefined),
  );
  const header = [Buffer.from("GGUF"), u32(3), u64(entries.length), u64(pairs.length)];
  for (const [key, value] of pairs) {
    const [type, bytes] = encode(value);
    header.push(string(key), u32(type), bytes);
  }
  const data: Buffer[] = [];
  let offset = 0;
  for (const [name, entry] of entries) {
    const { shape, type = TYPES.F32 } = Array.isArray(entry) ? { shape: entry } : entry;
    header.push(string(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    const count = shape.reduce((product, size) => product * size, 1);
    data.push(
      padded(Buffer.from(Float32Array.from({ length: count }, (_, i) => Math.sin(offset + i)).buffer)),
    );
    offset += data.at(-1)!.length;
  }
  return Buffer.concat([padded(Buffer.concat(header)), ...data]);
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
