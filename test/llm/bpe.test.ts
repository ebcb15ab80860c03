// The replaced steps of the tokenizer library, against the library as it comes.
import { Tokenizer as Original } from "@huggingface/tokenizers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { openLibrary } from "../../lib/llm/text/tokenizer-library.js";

const byteLevel = (fields = {}) => ({
  type: "ByteLevel",
  add_prefix_space: false,
  use_regex: true,
  ...fields,
});
const sequence = (...pretokenizers) => ({ type: "Sequence", pretokenizers });
const words = { type: "Split", pattern: { Regex: " ?\\p{L}+|\\s+" }, behavior: "Isolated", invert: false };
// "Ġ" spells a space and "Ã©" an é, in bytes.
const ALPHABET = ["a", "b", "1", "Ġ", "Ã", "©", "▁", "😀"];

/** A vocabulary in which each merge joins two earlier tokens. Some make a token that another has made. */
function train(picks: [number, number][]) {
  const tokens = [...ALPHABET];
  const merges = new Map();
  for (const pick of picks) {
    const pair = pick.map((index) => tokens[index % tokens.length]);
    merges.set(pair.join(" "), pair);
    if (!tokens.includes(pair.join(""))) tokens.push(pair.join(""));
  }
  const vocab = Object.fromEntries([...tokens, "<unk>", "<0x63>"].map((token, id) => [token, id]));
  return { vocab, pairs: [...merges.values()], joined: [...merges.keys()] };
}

test.each([
  ["GPT-2", byteLevel(), {}],
  ["RoBERTa", byteLevel({ add_prefix_space: true }), {}],
  ["SmolLM2", sequence({ type: "Digits", individual_digits: true }, byteLevel()), {}],
  ["Qwen", sequence(words, byteLevel({ use_regex: false })), { end_of_word_suffix: "" }],
  ["Llama 3", sequence(words, byteLevel({ use_regex: false })), { ignore_merges: true }],
  [
    "Llama 2",
    { type: "Metaspace", replacement: "▁" },
    { byte_fallback: true, fuse_unk: true, unk_token: "<unk>" },
  ],
  ["no pre-tokenizer", null, { unk_token: "<unk>" }],
  ["marked word ends", words, { end_of_word_suffix: "b" }],
])("the tokens are the library's own, in the style of %s", (_, pre_tokenizer, options) => {
  const picks = fc.array(fc.tuple(fc.nat(40), fc.nat(40)), { maxLength: 120, size: "max" });
  const unit = fc.constantFrom("a", "aaaa", "b", "ab", "1", " ", "é", "😀", "c", "\ud800");
  const texts = fc.array(fc.string({ unit, maxLength: 60, size: "max" }), { minLength: 3 });
  const property = fc.property(picks, texts, fc.boolean(), (picks, texts, asPairs) => {
    const { vocab, pairs, joined } = train(picks);
    const model = { type: "BPE", vocab, merges: asPairs ? pairs : joined, ...options };
    const definition = {
      added_tokens: [{ id: 500, content: "b1" }],
      normalizer: null,
      pre_tokenizer,
      post_processor: null,
      decoder: null,
      model,
    };
    const [ours, theirs] = [openLibrary(definition, {}), new Original(definition, {})];
    expect(ours.get_vocab()).toEqual(theirs.get_vocab());
    for (const text of texts) expect(ours.encode(text, {}).ids).toEqual(theirs.encode(text).ids);
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});
