/** A GGUF file's vocabulary and chat templates, in the form of tokenizer.json. The ids are llama.cpp's. */
import * as v from "valibot";
import { COUNT, listOf, type Metadata } from "./metadata.js";
import { PRE_TOKENIZERS } from "./pre-tokenizers.js";

const TOKEN_TYPES = { unknown: 2, control: 3, userDefined: 4, unused: 5 };
/** SentencePiece's spelling of a space. */
const SPACE = "▁";

/** A file names one end-of-sequence token where generation_config.json had several, so these are known by name. */
const STOP_TOKENS = new Set([
  ...["<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>"],
  ...["<end_of_turn>", "<eos>", "<｜end▁of▁sentence｜>"],
]);
const STOP_KEYS = ["eos_token_id", "eot_token_id", "eom_token_id"];
/** By the names that templates use. */
const SPECIAL_KEYS = {
  bos_token: "bos_token_id",
  eos_token: "eos_token_id",
  unk_token: "unknown_token_id",
  pad_token: "padding_token_id",
};
const SENTENCEPIECE_IDS: Record<string, number> = { unknown_token_id: 0, bos_token_id: 1, eos_token_id: 2 };

/** Checks the `tokenizer.ggml` keys. Undefined for a file with no tokenizer. */
export function readVocabulary(metadata: Metadata) {
  const keys = metadata.section("tokenizer.ggml");
  const kind = keys.get("model", v.string()) ?? "none";
  if (kind === "none" || kind === "no_vocab") return undefined;
  if (kind !== "gpt2" && kind !== "llama")
    throw keys.unsupported(`the tokenizer "${kind}"`, ["gpt2 (byte-level BPE)", "llama (SentencePiece)"]);
  const isSentencePiece = kind === "llama";
  const pre = keys.get("pre", v.string());
  const rule = isSentencePiece ? undefined : PRE_TOKENIZERS.get(pre ?? "");
  if (!isSentencePiece && !rule) {
    const found = pre
      ? `the pre-tokenizer "${pre}"`
      : "no pre-tokenizer (convert the model again to add its name)";
    throw keys.unsupported(found, PRE_TOKENIZERS.keys());
  }

  const tokens = keys.require("tokens", listOf<string>("string"));
  const perToken = (key: string) => {
    const list = keys.get(key, listOf<number>("number"));
    if (list && list.length < tokens.length)
      throw keys.invalid(`it has ${tokens.length} tokens, and a "${key}" list of ${list.length}`);
    return list;
  };
  const idOf = (key: string) => {
    const id = keys.get(key, v.number()) ?? (isSentencePiece ? SENTENCEPIECE_IDS[key] : undefined);
    // Some converters write -1 for a token that the model lacks.
    return v.is(COUNT, id) && id < tokens.length ? id : undefined;
  };
  const stopTokens = new Set(STOP_KEYS.flatMap((key) => idOf(key) ?? []));
  tokens.forEach((token, id) => STOP_TOKENS.has(token) && stopTokens.add(id));

  const vocabulary = {
    rule,
    tokens,
    types: perToken("token_type"),
    scores: perToken("scores"),
    stopTokens,
    specialTokens: new Map(
      Object.entries(SPECIAL_KEYS).flatMap(([name, key]) => {
        const id = idOf(key);
        return id === undefined ? [] : [[name, tokens[id]!]];
      }),
    ),
    addsStart: keys.get("add_bos_token", v.boolean()) ?? (isSentencePiece || !!rule?.addsStart),
    addsEnd: keys.get("add_eos_token", v.boolean()) ?? false,
    addsSpace: (keys.get("add_space_prefix", v.boolean()) ?? true) && isSentencePiece,
    isNfc: keys.get("normalizer.nfc", v.boolean()) ?? false,
  };
  for (const key of ["remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"])
    keys.expect(key, false);
  // llama.cpp applies the prepend scheme only to BPE vocabularies.
  if (!isSentencePiece) keys.expect("metaspace.prepend_scheme", "never");
  keys.refuseUnread(/^(\w+_token_id|merges|add_\w+_token|clean_spaces|metaspace\.prepend_scheme)$/);
  return vocabulary;
}

type Vocabulary = NonNullable<ReturnType<typeof readVocabulary>>;

/** The tokens that are found in the text before it is split. */
function addedTokens({ tokens, types, stopTokens, rule }: Vocabulary, metadata: Metadata) {
  // Phi-3's turn markers swallow the whitespace after them, which GGUF cannot record.
  const isPhi3 = !rule && isNamedPhi3(metadata);
  return tokens.flatMap((content, id) => {
    const type = types?.[id];
    const special = type === TOKEN_TYPES.control || type === TOKEN_TYPES.unknown || stopTokens.has(id);
    if (!content || !(special || type === TOKEN_TYPES.userDefined)) return [];
    const rstrip = isPhi3 && !["<unk>", "<s>", "<|endoftext|>"].includes(content);
    return [{ id, content, special, rstrip, normalized: false }];
  });
}

/** Some Phi-3 files have the architecture `llama`. */
const isNamedPhi3 = (metadata: Metadata) =>
  metadata.get("general.architecture", v.string()) === "phi3" ||
  /phi-?3/i.test(metadata.get("general.name", v.string()) ?? "");

function byteLevelSteps({ rule, isNfc }: Vocabulary, metadata: Metadata) {
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, use_regex: false };
  const splits = rule!.patterns.map((Regex) => ({
    type: "Split",
    pattern: { Regex },
    behavior: "Isolated",
    invert: false,
  }));
  return {
    normalizer: isNfc ? { type: "NFC" } : null,
    pre_tokenizer: { type: "Sequence", pretokenizers: [...splits, byteLevel] },
    decoder: byteLevel,
    model: {
      merges: metadata.require("tokenizer.ggml.merges", listOf<string>("string")),
      ignore_merges: rule!.takesWholeWords,
    },
  };
}

function sentencePieceSteps(
  { tokens, scores, addsSpace, specialTokens }: Vocabulary,
  added: readonly { id: number; content: string }[],
) {
  const replace = (String: string, content: string) => ({ type: "Replace", pattern: { String }, content });
  const mergeScores: (number | undefined)[] = tokens.map((_, id) => scores?.[id] ?? 0);
  // A turn marker that someone types must stay text, so merging may not rebuild it.
  for (const { id, content } of added) if (!content.includes(SPACE)) mergeScores[id] = undefined;
  return {
    normalizer: {
      type: "Sequence",
      normalizers: [...(addsSpace ? [{ type: "Prepend", prepend: SPACE }] : []), replace(" ", SPACE)],
    },
    pre_tokenizer: null,
    decoder: {
      type: "Sequence",
      decoders: [
        replace(SPACE, " "),
        { type: "ByteFallback" },
        { type: "Fuse" },
        ...(addsSpace ? [{ type: "Strip", content: " ", start: 1, stop: 0 }] : []),
      ],
    },
    model: {
      merges: [],
      scores: mergeScores,
      byte_fallback: true,
      unk_token: specialTokens.get("unk_token"),
    },
  };
}

function postProcessor({ addsStart, addsEnd, specialTokens }: Vocabulary) {
  const token = (isAdded: boolean, name: string) =>
    isAdded && specialTokens.has(name) ? [{ SpecialToken: { id: specialTokens.get(name), type_id: 0 } }] : [];
  const text = { Sequence: { id: "A", type_id: 0 } };
  return {
    type: "TemplateProcessing",
    single: [...token(addsStart, "bos_token"), text, ...token(addsEnd, "eos_token")],
  };
}

function templatesOf(metadata: Metadata): Map<string, string> {
  const keys = { default: "tokenizer.chat_template", tool_use: "tokenizer.chat_template.tool_use" };
  return new Map(
    Object.entries(keys).flatMap(([name, key]) => {
      const template = metadata.get(key, v.string());
      return template ? [[name, template]] : [];
    }),
  );
}

/** What a folder's tokenizer files would hold. Undefined for a file with no tokenizer. */
export function tokenizerOf(metadata: Metadata) {
  const vocabulary = readVocabulary(metadata);
  if (!vocabulary) return undefined;
  const { tokens, types, rule, specialTokens } = vocabulary;
  const added = addedTokens(vocabulary, metadata);
  const steps = rule ? byteLevelSteps(vocabulary, metadata) : sentencePieceSteps(vocabulary, added);
  const vocab = new Map<string, number>();
  // Unused tokens only pad the vocabulary to the size of the embedding matrix.
  tokens.forEach((token, id) => token && types?.[id] !== TOKEN_TYPES.unused && vocab.set(token, id));
  const definition = {
    ...steps,
    added_tokens: added,
    model: { type: "BPE", vocab, ...steps.model },
    post_processor: postProcessor(vocabulary),
  };
  return { definition, config: {}, specialTokens, templates: templatesOf(metadata) };
}
