/** The steps before the model: a normalizer rewrites a text, and a pre-tokenizer splits it into words. */
import * as v from "valibot";
import { escapeRegExp } from "../text/jinja/text.js";
import { LONG_RUN_OF_MARKS, SPLITTER } from "../text/markers.js";
import { flatMap } from "../text/words.js";
import { ACCENT, CHINESE, CONTROL, PUNCTUATION } from "./bert-classes.js";
import { precompiled } from "./precompiled.js";

export type Normalize = (text: string) => string;
export type Split = (text: string) => string[];

/** The inside of a character class, from a list of hexadecimal ranges. */
const classOf = (ranges: string) => ranges.replace(/\w+/g, "\\u{$&}").replace(/\s/g, "");

const NON_ASCII = /[\x80-\uffff]/;
const CONTROLS = new RegExp(`[${classOf(CONTROL)}]`, "gu");
const IDEOGRAPHS = new RegExp(`[${classOf(CHINESE)}]`, "gu");
const ACCENTS = new RegExp(`[${classOf(ACCENT)}]`, "gu");
const BERT_WORDS = new RegExp(`[^\\p{White_Space}${classOf(PUNCTUATION)}]+|\\P{White_Space}`, "gu");
/** The same for ASCII, where it is several times faster. */
const ASCII_BERT_WORDS = /[^\s!-/:-@[-`{-~]+|\S/g;

const unicodeForm =
  (form: string): Normalize =>
  (text) =>
    text.replace(LONG_RUN_OF_MARKS, `$&${SPLITTER}`).normalize(form).replaceAll(SPLITTER, "");

/** The library lowers each character alone, so a sigma at the end of a word is no different. */
export const lowerCase: Normalize = (text) => text.replaceAll("Σ", "σ").toLowerCase();

const decompose = unicodeForm("NFD");

const BertNormalizerSchema = v.object({
  type: v.literal("BertNormalizer"),
  clean_text: v.boolean(),
  handle_chinese_chars: v.boolean(),
  strip_accents: v.nullish(v.boolean()),
  lowercase: v.boolean(),
});

function bertNormalizer(settings: v.InferOutput<typeof BertNormalizerSchema>): Normalize {
  const { clean_text, handle_chinese_chars, lowercase, strip_accents } = settings;
  return (text) => {
    if (clean_text) text = text.replace(CONTROLS, "").replace(/(?! )\p{White_Space}/gu, " ");
    if (NON_ASCII.test(text)) {
      if (handle_chinese_chars) text = text.replace(IDEOGRAPHS, " $& ");
      if (strip_accents ?? lowercase) text = decompose(text).replace(ACCENTS, "");
    }
    return lowercase ? lowerCase(text) : text;
  };
}

const SPACE = /\p{White_Space}/u;

/** `trim` has another idea of white space, and a pattern that ends in `$` would take quadratic time. */
export function strip(text: string, left: boolean, right: boolean): string {
  let [start, end] = [0, text.length];
  while (left && start < end && SPACE.test(text[start]!)) start++;
  while (right && start < end && SPACE.test(text[end - 1]!)) end--;
  return text.slice(start, end);
}

const NormalizerStep = v.variant("type", [
  BertNormalizerSchema,
  v.object({ type: v.picklist(["NFC", "NFD", "NFKC", "NFKD"]) }),
  v.object({ type: v.literal("Lowercase") }),
  v.object({ type: v.literal("Precompiled"), precompiled_charsmap: v.nullable(v.string(), "") }),
  v.object({ type: v.literal("Strip"), strip_left: v.boolean(), strip_right: v.boolean() }),
  v.object({
    type: v.literal("Replace"),
    // Patterns are in another dialect, so only the one that SentencePiece's conversion writes is taken.
    pattern: v.union([v.object({ String: v.string() }), v.object({ Regex: v.literal(" {2,}") })]),
    content: v.string(),
  }),
]);

export const NormalizerSchema = v.variant("type", [
  NormalizerStep,
  v.object({ type: v.literal("Sequence"), normalizers: v.array(NormalizerStep) }),
]);

export function normalizerOf(step: v.InferOutput<typeof NormalizerSchema>): Normalize {
  switch (step.type) {
    case "Sequence": {
      const steps = step.normalizers.map(normalizerOf);
      return (text) => steps.reduce((result, normalize) => normalize(result), text);
    }
    case "BertNormalizer":
      return bertNormalizer(step);
    case "Lowercase":
      return lowerCase;
    case "Precompiled":
      return precompiled(step.precompiled_charsmap);
    case "Strip":
      return (text) => strip(text, step.strip_left, step.strip_right);
    case "Replace": {
      const pattern = new RegExp(
        "Regex" in step.pattern ? step.pattern.Regex : escapeRegExp(step.pattern.String),
        "g",
      );
      return (text) => text.replace(pattern, () => step.content);
    }
    default:
      return unicodeForm(step.type);
  }
}

const PreTokenizerStep = v.variant("type", [
  v.object({ type: v.literal("BertPreTokenizer") }),
  v.object({ type: v.literal("WhitespaceSplit") }),
  v.object({
    type: v.literal("Metaspace"),
    replacement: v.pipe(v.string(), v.length(1)),
    add_prefix_space: v.optional(v.boolean(), true),
    prepend_scheme: v.optional(v.picklist(["always", "never"]), "always"),
    split: v.optional(v.boolean(), true),
  }),
]);

export const PreTokenizerSchema = v.variant("type", [
  PreTokenizerStep,
  v.object({ type: v.literal("Sequence"), pretokenizers: v.array(PreTokenizerStep) }),
]);

/** Marks spaces with a visible character, and starts a word at each. */
function metaspace(mark: string, prepends: boolean, splits: boolean): Split {
  return (text) => {
    let marked = text.includes(" ") ? text.replaceAll(" ", () => mark) : text;
    if (prepends && marked[0] !== mark) marked = mark + marked;
    const words = [];
    let start = 0;
    for (let end; splits && (end = marked.indexOf(mark, start + 1)) >= 0; start = end)
      words.push(marked.slice(start, end));
    words.push(marked.slice(start));
    return words;
  };
}

/** The function takes a text that is not empty, and gives words that are not. */
export function preTokenizerOf(step: v.InferOutput<typeof PreTokenizerSchema>): Split {
  switch (step.type) {
    case "Sequence": {
      const steps = step.pretokenizers.map(preTokenizerOf);
      return (text) => steps.reduce((parts, split) => flatMap(parts, split), [text]);
    }
    case "BertPreTokenizer":
      return (text) => text.match(NON_ASCII.test(text) ? BERT_WORDS : ASCII_BERT_WORDS) ?? [];
    case "WhitespaceSplit":
      return (text) => text.match(/\P{White_Space}+/gu) ?? [];
    case "Metaspace":
      return metaspace(
        step.replacement,
        step.add_prefix_space && step.prepend_scheme === "always",
        step.split,
      );
  }
}
