/** Keeps a chat's structure out of its messages' reach: a turn marker that someone types stays plain text. */
import { FROM_MODEL } from "./chat-input.js";
import { escapeRegExp, FROM_TEMPLATE, type Text } from "./jinja/text.js";
import type { AddedToken } from "./tokenizer-config.js";

/** Put inside a marker's spelling to hide it from the tokenizer, and taken out once added tokens have been found. */
export const SPLITTER = `\ufdd0${crypto.randomUUID()}\ufdd0`;

/**
 * Unicode normalization sorts a run of combining marks in quadratic time, so runs longer than any script's are split.
 */
export const LONG_RUN_OF_MARKS = /\p{M}{128}/gu;

const BRACKETED = /^\s*[<[].+[>\]]\s*$/s;
/** The tags that a model writes inside its own turn, around its reasoning and its tool calls. */
const WITHIN_ANSWER = /think|thought|reason|tool.?(call|sep)|arg_(key|value)/i;

/**
 * Many turn markers are not flagged as special, such as DeepSeek's `<｜User｜>` and Qwen3's `<tool_response>`. Other
 * added tokens are ordinary vocabulary, such as words and runs of spaces, and those have to keep their ids.
 */
function isMarker({ content, special }: AddedToken, templates: readonly string[]): boolean {
  if (special || BRACKETED.test(content)) return true;
  return (
    /\p{L}/u.test(content) &&
    /[\p{P}\p{S}]/u.test(content) &&
    templates.some((source) => source.includes(content))
  );
}

export class Markers {
  readonly #pattern: RegExp;
  /** An earlier answer has these as text, and they go back to being the tokens that the model chose. */
  readonly #allowedInAnswers: Set<string>;

  constructor(tokens: readonly AddedToken[], templates: readonly string[]) {
    const markers = tokens.filter((token) => token.content && isMarker(token, templates));
    const longestFirst = markers.map(({ content }) => content).sort((a, b) => b.length - a.length);
    this.#pattern = new RegExp(longestFirst.map(escapeRegExp).join("|") || "[]", "g");
    this.#allowedInAnswers = new Set(
      markers
        .filter(({ content, special }) => !special && WITHIN_ANSWER.test(content))
        .map(({ content }) => content),
    );
  }

  /** A rendered prompt, with `SPLITTER` inside each marker that the template did not write in full. */
  defuse({ value, origins }: Text): string {
    const pattern = this.#pattern;
    const cuts = new Set([0]);
    // One marker may start inside another, so the search resumes just after the start of each.
    for (let match; (match = pattern.exec(value)); pattern.lastIndex = match.index + 1) {
      const { 0: marker, index } = match;
      const isAllowed = (origin: string) =>
        origin === FROM_TEMPLATE || (origin === FROM_MODEL && this.#allowedInAnswers.has(marker));
      const typed = [...origins.slice(index, index + marker.length)].findIndex(
        (origin) => !isAllowed(origin),
      );
      if (typed >= 0) cuts.add(index + (typed || [...marker][0]!.length));
    }
    return [...cuts]
      .sort((a, b) => a - b)
      .map((start, i, all) => value.slice(start, all[i + 1]))
      .join(SPLITTER);
  }
}
