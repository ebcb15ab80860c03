/** How byte-level BPE vocabularies split text into words. A GGUF file holds only the name of its rule. */

export interface PreTokenizer {
  /** Each pattern splits the pieces that the one before it left. */
  readonly patterns: readonly string[];
  /** Whether a word that is in the vocabulary is one token, whatever the merges say. */
  readonly takesWholeWords?: boolean;
  /** Whether a prompt starts with the BOS token, where the file does not say. */
  readonly addsStart?: boolean;
}

const either = (...choices: string[]) => choices.join("|");

const CONTRACTION = "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])";
/** The space or punctuation mark that a word may start with. */
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const DIGIT = String.raw`\p{N}`;
const THREE_DIGITS = String.raw`\p{N}{1,3}`;

const GPT2 = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;

/** The family of GPT-4's pattern. */
const plainWords = (number: string, letters = String.raw`\p{L}`) =>
  either(CONTRACTION, `${LEAD}[${letters}]+`, number, String.raw` ?[^\s${letters}\p{N}]+[\r\n]*`, SPACES);

/** The family of GPT-4o's pattern, which also splits where the case changes. */
const casedWords = (number: string, suffix = "") =>
  either(
    `${LEAD}${UPPER}*${LOWER}+${suffix}`,
    `${LEAD}${UPPER}+${LOWER}*${suffix}`,
    number,
    String.raw` ?[^\s\p{L}\p{N}]+[\r\n/]*`,
    SPACES,
  );

const RULES: [names: string[], PreTokenizer][] = [
  [
    ["llama-bpe", "llama3", "llama-v3", "falcon3"],
    { patterns: [plainWords(THREE_DIGITS)], takesWholeWords: true, addsStart: true },
  ],
  // Phi-4 and SmolLM3.
  [["dbrx", "smaug-bpe"], { patterns: [plainWords(THREE_DIGITS)] }],
  [["qwen2", "deepseek-r1-qwen"], { patterns: [plainWords(DIGIT)] }],
  [["qwen35"], { patterns: [plainWords(DIGIT, String.raw`\p{L}\p{M}`)] }],
  [["tekken", "pixtral"], { patterns: [casedWords(DIGIT)], takesWholeWords: true, addsStart: true }],
  // Phi-4-mini.
  [["gpt-4o"], { patterns: [casedWords(THREE_DIGITS, `${CONTRACTION}?`)] }],
  [["smollm", "starcoder", "refact"], { patterns: [DIGIT, GPT2] }],
  [["gpt-2"], { patterns: [GPT2] }],
];

export const PRE_TOKENIZERS: ReadonlyMap<string, PreTokenizer> = new Map(
  RULES.flatMap(([names, rule]) => names.map((name) => [name, rule] as const)),
);
