import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { subwordTokenizer } from "../../lib/llm/subword/subword-tokenizer.js";
import { expectFailure } from "../support/expect.js";
import { expected, TINY, withTexts } from "./references.js";

const base = JSON.parse(readFileSync(`${TINY}/tokenizer.json`, "utf8"));
const tokenizerWith = (changes: object) => subwordTokenizer({ ...base, ...changes }, "tokenizer.json");

test.for(expected.tokenizers)("the ids are those of the Rust library, with steps %#", ({ changes, ids }) => {
  const tokenize = tokenizerWith(changes);
  expect(withTexts(expected.awkwardTexts.map((text) => tokenize(text).join(" ")))).toEqual(withTexts(ids));
});

test("a limit cuts the text's end off, and keeps the special tokens", () => {
  const tokenize = tokenizerWith({});
  for (const text of expected.awkwardTexts.slice(0, 50)) {
    const whole = tokenize(text);
    for (const limit of [2, 3, 7])
      expect(tokenize(text, limit)).toEqual([...whole.slice(0, -1).slice(0, limit - 1), whole.at(-1)]);
  }
});

test("a word of a million characters, or as many combining marks, is encoded", () => {
  const tokenize = tokenizerWith(expected.tokenizers[0].changes);
  expect(tokenize("0".repeat(1e6), 4)).toHaveLength(4);
  expect(tokenize(`a${"\u0301\u0323".repeat(5e5)}`).length).toBeLessThan(6);
});

test.for([
  [{ model: { type: "BPE", vocab: {}, merges: [] } }, /model\.type/],
  [{ model: { ...base.model, byte_fallback: true } }, /byte_fallback/],
  [{ normalizer: { type: "Nmt" } }, /normalizer/],
  [{ pre_tokenizer: { type: "ByteLevel" } }, /pre_tokenizer/],
])("a step that would give other ids is refused: %#", ([changes, message]) =>
  expectFailure(() => tokenizerWith(changes), "UNSUPPORTED_MODEL", message),
);
