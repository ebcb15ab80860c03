/** Cuts a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks` on, as `transformers` has them. */
import { SPACE, Text } from "./text.js";

export interface Token {
  /** A `symbol` is an operator, a bracket or a tag's delimiter. */
  readonly kind: "text" | "string" | "number" | "name" | "symbol" | "end";
  readonly value: string;
  readonly line: number;
}

const TAG_START = /\{([{%#])([-+]?)/g;
const BLOCK_END = `\\+%}|-%}[${SPACE}]*|%}\\n?`;
const TAG_ENDS = {
  "{": new RegExp(`-}}[${SPACE}]*|}}`, "y"),
  "%": new RegExp(BLOCK_END, "y"),
};
const COMMENT = new RegExp(`.*?(?:${BLOCK_END.replaceAll("%", "#")})`, "sy");
const RAW_START = new RegExp(`\\s*raw\\s*(?:-%}[${SPACE}]*|%})`, "y");
const RAW_END = new RegExp(`\\{(%)([-+]?)\\s*endraw\\s*(?:${BLOCK_END})`, "g");
const SPACES = new RegExp(`[${SPACE}]+`, "y");
const IN_TAG = [
  ["number", /(?<!\.)\d[\d_]*(?:\.\d+)?(?:e[+-]?\d+)?|\d+/iy],
  ["name", /[\p{ID_Start}_]\p{ID_Continue}*/uy],
  ["string", /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"/sy],
  ["symbol", /\*\*|\/\/|[=!<>]=|[-+*/%~()[\]{}<>=.:|,]/y],
] as const;

const ESCAPES: Record<string, string> = {
  "\n": "",
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
};

/** As in Python, a backslash that starts no escape stays. */
const unquote = (literal: string) =>
  literal
    .slice(1, -1)
    .replace(
      /\\([0-7]{1,3}|x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[\n\\'"abfnrtv])/g,
      (_, code: string) => {
        if (/^\d/.test(code)) return String.fromCodePoint(parseInt(code, 8));
        return code.length > 1 ? String.fromCodePoint(parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code);
      },
    );

/** The text before a tag, less the whitespace that the tag's `-` or `lstrip_blocks` removes. */
function trimBefore(text: string, [, kind, sign]: RegExpExecArray, startsLine: boolean): string {
  const trimmed = Text.of(text).strip("end").value;
  if (sign === "-") return trimmed;
  const lineStart = text.lastIndexOf("\n") + 1;
  const isIndented = (lineStart > 0 || startsLine) && trimmed.length <= lineStart;
  return isIndented && kind !== "{" && sign !== "+" ? text.slice(0, lineStart) : text;
}

function tokenize(template: string): Token[] {
  const source = template.replace(/\r\n?/g, "\n").replace(/\n$/, "");
  const tokens: Token[] = [];
  let [at, line] = [0, 1];
  const push = (kind: Token["kind"], value: string) => tokens.push({ kind, value, line });
  const invalid = (problem: string) => new SyntaxError(`${problem} on line ${line}`);
  const take = (pattern: RegExp) => {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    for (const end = match ? pattern.lastIndex : at; at < end; at++) if (source[at] === "\n") line++;
    return match;
  };
  const takeTextUpTo = (pattern: RegExp) => {
    const start = at;
    const tag = take(pattern);
    const text = source.slice(start, tag?.index);
    push("text", tag ? trimBefore(text, tag, start === 0 || source[start - 1] === "\n") : text);
    return tag;
  };
  const takeTag = (kind: keyof typeof TAG_ENDS) => {
    push("symbol", `{${kind}`);
    // Inside brackets, `}}` closes two dicts and not the tag.
    for (let depth = 0; depth > 0 || !take(TAG_ENDS[kind]);) {
      if (take(SPACES)) continue;
      const start = at;
      const [found] = IN_TAG.find(([, pattern]) => take(pattern)) ?? [];
      if (!found) throw invalid(`unexpected ${source[at] ?? "end"}`);
      const value = source.slice(start, at);
      push(found, found === "string" ? unquote(value) : value);
      if (found === "symbol") depth += +"([{".includes(value) - +")]}".includes(value);
    }
    push("symbol", kind === "{" ? "}}" : "%}");
  };

  for (let tag; (tag = takeTextUpTo(TAG_START));) {
    if (tag[1] === "#") {
      if (!take(COMMENT)) throw invalid("unclosed comment");
    } else if (tag[1] === "%" && take(RAW_START)) {
      if (!takeTextUpTo(RAW_END)) throw invalid("unclosed raw block");
    } else {
      takeTag(tag[1] as "{" | "%");
    }
  }
  push("end", "end of the template");
  return tokens;
}

/** A parser's place in a template. */
export class Tokens {
  readonly #tokens: Token[];
  #at = 0;

  constructor(template: string) {
    this.#tokens = tokenize(template);
  }

  peek(ahead = 0): Token {
    return this.#tokens[this.#at + ahead] ?? this.#tokens.at(-1)!;
  }

  next(): Token {
    this.#at++;
    return this.peek(-1);
  }

  /** Whether these keywords or symbols come next. */
  sees(...words: string[]): boolean {
    return words.every((word, ahead) => {
      const { kind, value } = this.peek(ahead);
      return value === word && (kind === "name" || kind === "symbol");
    });
  }

  /** Moves past these keywords or symbols, if they come next. */
  accept(...words: string[]): boolean {
    const found = this.sees(...words);
    if (found) this.#at += words.length;
    return found;
  }

  expect(...words: string[]): void {
    for (const word of words) if (!this.accept(word)) this.unexpected(`"${word}"`);
  }

  name(): string {
    return this.peek().kind === "name" ? this.next().value : this.unexpected("a name");
  }

  /** Reads items that commas separate, and then `closer`. */
  list<Item>(closer: string, item: () => Item): Item[] {
    const items = [];
    while (!this.accept(closer)) {
      items.push(item());
      if (!this.sees(closer)) this.expect(",");
    }
    return items;
  }

  unexpected(wanted: string): never {
    const { value, line } = this.peek();
    throw new SyntaxError(`expected ${wanted} on line ${line}, but found "${value}"`);
  }
}
