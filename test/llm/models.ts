// Tiny models, and a tokenizer of single bytes, for the tests.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { llama, qwen35 } from "../../scripts/bench/support/model-shapes.js";

const tiny = {
  vocab_size: 300,
  hidden_size: 64,
  intermediate_size: 96,
  num_attention_heads: 2,
  num_key_value_heads: 1,
  head_dim: 32,
};

export const tinyHybrid = (changes = {}) =>
  qwen35({
    ...tiny,
    num_hidden_layers: 2,
    layer_types: ["linear_attention", "full_attention"],
    linear_num_key_heads: 1,
    linear_num_value_heads: 2,
    tie_word_embeddings: false,
    ...changes,
  });

export const tinyLlama = (changes = {}) =>
  llama({ ...tiny, num_hidden_layers: 2, tie_word_embeddings: false, ...changes });

/** Gives a maker of empty folders, which are removed after the suite. */
export function useFolders() {
  const made: string[] = [];
  afterAll(() => made.forEach((folder) => rmSync(folder, { recursive: true, force: true })));
  return () => made[made.push(mkdtempSync(join(tmpdir(), "node-kernels-llm-"))) - 1];
}

export const [START, END] = [256, 257];

/** As Qwen's does, it opens the assistant's turn with more than it keeps in the history. */
export const TEMPLATE =
  "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}" +
  "{% if add_generation_prompt %}<|start|>assistant\n{{ opening | default('<reply>') }}{% endif %}";

/** Each byte is the token of its own value. */
export function writeTokenizer(folder: string, config: object = { chat_template: TEMPLATE }) {
  let unprintable = 0;
  const spell = (byte: number) =>
    String.fromCharCode(
      (byte > 32 && byte < 127) || (byte > 160 && byte !== 173) ? byte : 256 + unprintable++,
    );
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, use_regex: true };
  const definition = {
    added_tokens: ["<|start|>", "<|end|>"].map((content, i) => ({
      id: START + i,
      content,
      special: true,
      normalized: false,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: {
      type: "BPE",
      vocab: Object.fromEntries(Array.from({ length: 256 }, (_, byte) => [spell(byte), byte])),
      merges: [],
    },
  };
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(definition));
  writeFileSync(
    join(folder, "tokenizer_config.json"),
    JSON.stringify({ eos_token: { content: "<|end|>" }, ...config }),
  );
  return folder;
}

export async function collect(generation) {
  const ids: number[] = [];
  let text = "";
  for await (const token of generation) {
    ids.push(token.id);
    text += token.text;
  }
  return { ids, text, ...generation.summary };
}

export const failure = (code: string, text: string | RegExp = "") => ({
  code,
  message: expect.stringMatching(text),
});
