/** Strings that remember where each character came from, so that a prompt's markup can be told from its messages. */

/** One character, which `Text.origins` repeats for each UTF-16 unit. */
export type Origin = string;
export const FROM_TEMPLATE: Origin = "t";

/** Python's whitespace, which differs from JavaScript's in six characters. */
export const SPACE = "\\t-\\r\\x1c-\\x20\\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";
const IS_SPACE = new RegExp(`[${SPACE}]`);
const SURROGATE = /[\ud800-\udfff]/;

export class Text {
  static of(value: string, origin = FROM_TEMPLATE): Text {
    return new Text(value, origin.repeat(value.length));
  }

  static join(parts: Iterable<Text>, separator = EMPTY): Text {
    let [value, origins, gap] = ["", "", EMPTY];
    for (const part of parts) {
      value += gap.value + part.value;
      origins += gap.origins + part.origins;
      gap = separator;
    }
    return new Text(value, origins);
  }

  constructor(
    readonly value: string,
    readonly origins: string,
    /** Whether it has been through the `safe` filter. Adding such a string to another escapes the other as HTML. */
    readonly isSafe = false,
  ) {}

  /** In code points, as Python counts. */
  get length(): number {
    return this.hasSurrogates ? [...this.value].length : this.value.length;
  }

  get hasSurrogates(): boolean {
    return SURROGATE.test(this.value);
  }

  /** By UTF-16 units. */
  slice(start: number, end?: number): Text {
    return new Text(this.value.slice(start, end), this.origins.slice(start, end));
  }

  characters(): Text[] {
    let end = 0;
    return Array.from(this.value, ({ length }) => this.slice(end, (end += length)));
  }

  /** Rewrites each run of characters that have the same origin. */
  map(rewrite: (run: string) => string): Text {
    const runs = [];
    for (let start = 0, end = 0; start < this.value.length; start = end) {
      const origin = this.origins[start];
      while (this.origins[end] === origin) end++;
      runs.push(Text.of(rewrite(this.value.slice(start, end)), origin));
    }
    return Text.join(runs);
  }

  /** Removes any of `characters`, or else whitespace, from the chosen ends. */
  strip(ends: "start" | "end" | "both", characters?: string): Text {
    const { value } = this;
    const set = new Set(characters);
    const goes = (character: string) =>
      characters === undefined ? IS_SPACE.test(character) : set.has(character);
    const widthAt = (index: number) => ((value.codePointAt(index) ?? 0) > 0xffff ? 2 : 1);
    let [start, end] = [0, value.length];
    while (ends !== "end" && start < end && goes(value.slice(start, start + widthAt(start))))
      start += widthAt(start);
    while (ends !== "start" && start < end && goes(value.slice(end - widthAt(end - 2), end)))
      end -= widthAt(end - 2);
    return this.slice(start, end);
  }

  /** Cuts at the first `limit` matches of a string or a global pattern. A negative limit is none. */
  split(separator: string | RegExp, limit = -1): Text[] {
    const pattern = typeof separator === "string" ? new RegExp(escapeRegExp(separator), "gu") : separator;
    const parts = [];
    let start = 0;
    for (const { 0: match, index } of this.value.matchAll(pattern)) {
      if (parts.length === limit) break;
      parts.push(this.slice(start, index));
      start = index + match.length;
    }
    parts.push(this.slice(start));
    return parts;
  }
}

export const EMPTY = new Text("", "");

export const escapeRegExp = (text: string) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
