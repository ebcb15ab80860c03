/** The tokenizer library, with its slowest steps replaced. The tokens are those of the Rust `tokenizers`. */
import * as tokenizers from "@huggingface/tokenizers";
import * as v from "valibot";
import { isPlainObject } from "../../base/arguments.js";
import { listedMerges, Merger, scoredMerges, type Merge } from "./bpe.js";
import { flatMap, remembering } from "./words.js";

// What is used of the library, whose own declarations do not resolve under `NodeNext`.

type Split = (text: string, options: object) => string[];

interface PreTokenizer {
  config: { type: string };
  /** The steps of a `Sequence`. */
  tokenizers?: PreTokenizer[];
  pattern?: RegExp | null;
  pre_tokenize_text: Split;
}

interface ByteLevel extends PreTokenizer {
  add_prefix_space: boolean;
  use_regex: boolean;
  pattern: RegExp;
}

export interface Library {
  pre_tokenizer: Split | null;
  model: {
    tokens_to_ids: Map<string, number>;
    vocab: string[];
    unk_token: string;
    unk_token_id: number | undefined;
    bpe(word: string): string[];
    encode(words: string[]): string[];
  };
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(ids: number[], options: { clean_up_tokenization_spaces: boolean }): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
}

type Vocabulary = Record<string, number> | Map<string, number>;

/** Some older models mark the ends or the insides of words. The library handles those unaided. */
const NoMark = v.nullish(v.literal(""));
const PlainBpe = v.object({
  type: v.literal("BPE"),
  vocab: v.custom<Vocabulary>((value) => isPlainObject(value) || value instanceof Map),
  merges: v.custom<Merge[]>(Array.isArray),
  /** Only a GGUF file has these, by id, in place of merges. */
  scores: v.optional(v.custom<(number | undefined)[]>(Array.isArray)),
  continuing_subword_prefix: NoMark,
  end_of_word_suffix: NoMark,
});

export function openLibrary(definition: Record<string, unknown>, config: object): Library {
  const Implementation = tokenizers.Tokenizer as new (definition: object, config: object) => Library;
  const { model } = definition;
  const isPlainBpe = v.is(PlainBpe, model);
  const library = new Implementation(
    isPlainBpe ? { ...definition, model: { ...model, vocab: {}, merges: [] } } : definition,
    config,
  );
  useUnicodeWhitespace(library.pre_tokenizer as PreTokenizer | null);
  if (!isPlainBpe) return library;

  setVocabulary(library, model.vocab);
  const { tokens_to_ids: ids, vocab: tokens } = library.model;
  const rules = model.scores ? scoredMerges(ids, tokens, model.scores) : listedMerges(ids, model.merges);
  const merger = new Merger(ids, rules);
  library.model.bpe = (word) => merger.split(word);
  const spell = deferSpelling(library);
  const encode = library.model.encode.bind(library.model);
  const tokensOf = remembering((word) => encode(spell(word)));
  library.model.encode = (words) => flatMap(words, tokensOf);
  return library;
}

/** JavaScript's `\s` takes in the byte order mark and leaves out U+0085, unlike the patterns' own dialect. */
function useUnicodeWhitespace(step: PreTokenizer | null): void {
  step?.tokenizers?.forEach(useUnicodeWhitespace);
  if (!step?.pattern?.unicode) return;
  const classes: Record<string, string> = { "\\s": "\\p{White_Space}", "\\S": "\\P{White_Space}" };
  step.pattern = new RegExp(
    step.pattern.source.replace(/\\./g, (escape) => classes[escape] ?? escape),
    step.pattern.flags,
  );
}

/** Fills in the vocabulary, in half the library's time. Added tokens, which it already has, take precedence. */
function setVocabulary({ model }: Library, vocabulary: Vocabulary): void {
  const added = model.tokens_to_ids;
  model.tokens_to_ids = new Map();
  model.vocab = [];
  const add = (id: number, token: string) => model.tokens_to_ids.set((model.vocab[id] = token), id);
  if (vocabulary instanceof Map) vocabulary.forEach(add);
  else for (const token in vocabulary) add(vocabulary[token]!, token);
  model.unk_token_id = model.tokens_to_ids.get(model.unk_token);
  added.forEach(add);
}

/**
 * A byte-level pre-tokenizer splits text into words, then maps each word's bytes to printable characters. This leaves
 * the library only the splitting, and returns the mapping as a function, so that cached words can skip it.
 */
function deferSpelling(library: Library): (word: string) => string[] {
  const whole = library.pre_tokenizer as PreTokenizer | null;
  const steps = whole?.tokenizers ?? (whole ? [whole] : []);
  const last = steps.at(-1) as ByteLevel | undefined;
  if (last?.config?.type !== "ByteLevel" || last.add_prefix_space) return (word) => [word];

  const cuts = steps.slice(0, -1).map((step): Split => step.pre_tokenize_text.bind(step));
  if (last.use_regex) cuts.push((text) => text.match(last.pattern) ?? []);
  last.use_regex = false;
  library.pre_tokenizer = (text, options) =>
    cuts.reduce((parts, cut) => flatMap(parts, (part) => cut(part, options)), [text]);
  return (word) => last.pre_tokenize_text(word, {});
}
