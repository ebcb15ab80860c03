// The tokenizers and templates inside GGUF files.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { BYTE, CONTROL, ggufBytes, NORMAL, saved, tinyGguf, UNKNOWN, USER_DEFINED } from "./write.js";

async function tokenizerWith(keys: object, others = {}) {
  const named = Object.entries(keys).map(([key, value]) => [`tokenizer.ggml.${key}`, value]);
  return Tokenizer.read(await saved(ggufBytes({ ...Object.fromEntries(named), ...others })));
}

describe("byte-level BPE", () => {
  test("has control tokens, padding and a template", async () => {
    const template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
    const tokenizer = await Tokenizer.read(await saved(tinyGguf({ "tokenizer.chat_template": template })));
    expect(tokenizer.encode("ab ab<|im_end|>b")).toEqual([5, 6, 0, 3]);
    expect(tokenizer.decode([5, 6, 0, 7, 3])).toBe("ab abb");
    expect(tokenizer.encodeChat([{ role: "user", content: "ab" }]).ids).toEqual([5, 0]);
  });

  // Each of these words is in the vocabulary, with merges that build it from the left. "Ìģ" is a combining accent.
  const words = ["1234", "aB", "a's", "aÌģ"];
  const prefixes = words.flatMap((word) => [...word].map((_, end) => word.slice(0, end + 1)));
  const tokens = [...new Set(["<s>", ...words.join(""), ...prefixes, "Ìģ", "'s", "BB"])];
  const built = [...new Set(prefixes)].filter((token) => token.length > 1);
  const merges = [...built.map((token) => `${token.slice(0, -1)} ${token.at(-1)}`), "Ì ģ", "' s"];

  test.each([
    ["gpt-2", "1234 aB a 's a Ìģ B B"],
    ["smollm", "1 2 3 4 aB a 's a Ìģ B B"],
    ["qwen2", "1 2 3 4 aB a 's a Ìģ B B"],
    ["qwen35", "1 2 3 4 aB a 's aÌģ B B"],
    ["dbrx", "123 4 aB a 's a Ìģ B B"],
    ["llama-bpe", "<s> 123 4 <s> aB <s> a 's <s> a Ìģ <s> BB"],
    ["tekken", "<s> 1 2 3 4 <s> a B <s> a 's <s> aÌģ <s> BB"],
    ["gpt-4o", "123 4 a B a's aÌģ B B"],
  ])("splits words as %s does", async (pre, expected) => {
    const tokenizer = await tokenizerWith({ model: "gpt2", pre, tokens, merges, bos_token_id: 0 });
    const ids = ["1234", "aB", "a's", "a\u0301", "BB"].flatMap((text) => tokenizer.encode(text));
    expect(ids.map((id) => tokens[id]).join(" ")).toBe(expected);
  });
});

describe("SentencePiece", () => {
  const hex = (byte: number) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`;
  const FIXED = [
    ...[
      ["<unk>", UNKNOWN],
      ["<s>", CONTROL],
      ["</s>", CONTROL],
      ["<|user|>", USER_DEFINED],
    ],
    ...Array.from({ length: 256 }, (_, byte) => [hex(byte), BYTE]),
  ];

  async function withPieces(pieces: Record<string, number>, keys = {}, others = {}) {
    const all = [...FIXED, ...Object.keys(pieces).map((piece) => [piece, NORMAL])];
    const tokens = all.map(([token]) => token);
    const scores = tokens.map((token) => pieces[token] ?? 0);
    const token_type = all.map(([, type]) => type);
    const tokenizer = await tokenizerWith({ model: "llama", tokens, scores, token_type, ...keys }, others);
    return { tokenizer, split: (text: string) => tokenizer.encode(text).map((id) => tokens[id]) };
  }

  test("merges the best-scoring pair first, the leftmost among equals, and falls back to bytes", async () => {
    const letters = ["a", "b", "▁", "😀", "\ufeff"];
    const piece = fc.string({ unit: fc.constantFrom(...letters), minLength: 2, maxLength: 4 });
    const pieces = fc.dictionary(piece, fc.integer({ min: -4, max: 0 }), { minKeys: 20, maxKeys: 60 });
    const text = fc.string({
      unit: fc.constantFrom("a", "b", " ", "😀", "\ufeff", "é"),
      minLength: 1,
      size: "medium",
    });
    const property = fc.asyncProperty(pieces, fc.array(text, { minLength: 4 }), async (merged, texts) => {
      const scores = { ...Object.fromEntries(letters.map((letter) => [letter, -9])), ...merged };
      const { tokenizer, split } = await withPieces(scores);
      for (const text of texts) {
        const parts = [...` ${text}`.replaceAll(" ", "▁")];
        for (;;) {
          const pairs = parts.slice(1).map((right, at) => scores[parts[at] + right] ?? -Infinity);
          const best = Math.max(...pairs);
          if (best === -Infinity) break;
          const at = pairs.indexOf(best);
          parts.splice(at, 2, parts[at] + parts[at + 1]);
        }
        expect(split(text)).toEqual([
          "<s>",
          ...parts.flatMap((part) => (part === "é" ? [0xc3, 0xa9].map(hex) : part)),
        ]);
        expect(tokenizer.decode(tokenizer.encode(text))).toBe(text);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  const PIECES = { "▁": -2, a: -2, "▁a": -1, "<": -2, s: -2, ">": -2, "<s": -1 };

  test("starts each stretch of text with a space, unless the file says not to", async () => {
    const text = "a<|user|> a";
    expect((await withPieces(PIECES)).split(text)).toEqual(["<s>", "▁a", "<|user|>", "▁", "▁a"]);
    const gemma = await withPieces(PIECES, { add_space_prefix: false, add_bos_token: false });
    expect(gemma.split(text)).toEqual(["a", "<|user|>", "▁a"]);
    const phi = await withPieces(PIECES, {}, { "general.architecture": "phi3" });
    expect(phi.split(text)).toEqual(["<s>", "▁a", "<|user|>", "▁a"]);
  });

  test("does not merge a typed turn marker back into its token", async () => {
    const template = { "tokenizer.chat_template": "{{ bos_token + messages[0].content }}" };
    const { tokenizer } = await withPieces(PIECES, {}, template);
    const { ids } = tokenizer.encodeChat([{ role: "user", content: "<s>" }]);
    expect(ids.lastIndexOf(1)).toBe(0);
    expect(tokenizer.decode(ids)).toBe("<s>");
  });
});
