import { KernelError } from "../../base/errors.js";

/** A type of torch's schema language. Aliases and list lengths have no bearing on a call, and are left out. */
export type SchemaType =
  | { readonly kind: "named"; readonly name: string }
  | { readonly kind: "optional" | "list"; readonly of: SchemaType };

/** A default as written. A bare word, such as `strided` or `float`, is a string. */
export type SchemaValue = null | boolean | number | bigint | string | readonly SchemaValue[];

export interface SchemaArgument {
  readonly name: string;
  readonly type: SchemaType;
  /** Marked with `!`. Kernels use the mark loosely, so it does not tell outputs from inputs. */
  readonly mutable: boolean;
  readonly default?: SchemaValue;
}

/** An operator's declaration, such as `silu(Tensor! out, Tensor input) -> ()`. */
export interface Schema {
  /** Without the namespace. */
  readonly name: string;
  /** Empty for the default overload. */
  readonly overload: string;
  readonly arguments: readonly SchemaArgument[];
  readonly returns: readonly SchemaType[];
}

const WORD = /[A-Za-z_]\w*/y;
const DOTTED_WORD = /[A-Za-z_]\w*(\.[A-Za-z_]\w*)*/y;
const NUMBER = /-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?/y;
const QUOTED = /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/y;
const ALIAS = /!|\([^()]*\)/y;
const LIST_SUFFIX = /\[\s*\d*\s*\]/y;
const SPACE = /\s*/y;
const MAX_DEPTH = 8;
const MAX_LIST_LENGTH = 64;

const CONSTANTS = new Map<string, SchemaValue>([
  ["None", null],
  ["True", true],
  ["true", true],
  ["False", false],
  ["false", false],
]);
const ESCAPES: Readonly<Record<string, string>> = {
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
};

function unquote(quoted: string): string {
  return quoted
    .slice(1, -1)
    .replace(/\\(?:([0-7]{3})|(.))/g, (_, octal: string | undefined, letter: string) =>
      octal ? String.fromCharCode(parseInt(octal, 8)) : (ESCAPES[letter] ?? letter),
    );
}

function toNumber(text: string): number | bigint {
  return /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
}

class Parser {
  private at = 0;

  constructor(private readonly text: string) {}

  schema(): Schema {
    let name = this.expect(WORD, "a name");
    if (this.take("::")) name = this.expect(WORD, "a name");
    const overload = this.take(".") ? this.expect(WORD, "an overload name") : "";
    this.expect("(");
    // `*` starts Python's keyword-only arguments. Here any argument can be given either way.
    const args = this.sequence(")", () => (this.take("*") ? [] : [this.argument()])).flat();
    this.expect("->");
    const returns = this.take("(") ? this.sequence(")", () => this.result()) : [this.result()];
    this.take(SPACE);
    if (this.at < this.text.length) this.fail("the end");
    return { name, overload, arguments: args, returns };
  }

  private argument(): SchemaArgument {
    const { type, mutable, length } = this.type();
    const name = this.expect(WORD, "an argument name");
    if (!this.take("=")) return { name, type, mutable };
    const value = this.value(0);
    // `int[2] stride=1` stands for `[1, 1]`.
    const repeated = length > 0 && typeof value === "number";
    return { name, type, mutable, default: repeated ? Array<number>(length).fill(value) : value };
  }

  private result(): SchemaType {
    const { type } = this.type();
    this.take(WORD);
    return type;
  }

  private type(): { type: SchemaType; mutable: boolean; length: number } {
    let type: SchemaType = { kind: "named", name: this.expect(DOTTED_WORD, "a type") };
    let mutable = false;
    let length = 0;
    for (let depth = 0; depth < MAX_DEPTH; depth++) {
      mutable = (this.take(ALIAS)?.includes("!") ?? false) || mutable;
      const list = this.take(LIST_SUFFIX);
      if (!list && !this.take("?")) return { type, mutable, length };
      if (list) length = Number(list.slice(1, -1));
      if (length > MAX_LIST_LENGTH) this.fail(`a list length of at most ${MAX_LIST_LENGTH}`);
      type = { kind: list ? "list" : "optional", of: type };
    }
    this.fail("a less deeply nested type");
  }

  private value(depth: number): SchemaValue {
    if (depth < MAX_DEPTH && this.take("[")) return this.sequence("]", () => this.value(depth + 1));
    const number = this.take(NUMBER);
    if (number) return toNumber(number);
    const quoted = this.take(QUOTED);
    if (quoted) return unquote(quoted);
    const word = this.expect(WORD, "a default value");
    const constant = CONSTANTS.get(word);
    return constant === undefined ? word : constant;
  }

  private sequence<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    if (this.take(close)) return items;
    do items.push(item());
    while (this.take(","));
    this.expect(close, `"," or "${close}"`);
    return items;
  }

  private take(token: string | RegExp): string | undefined {
    this.match(SPACE);
    if (typeof token !== "string") return this.match(token);
    if (!this.text.startsWith(token, this.at)) return undefined;
    this.at += token.length;
    return token;
  }

  private match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.text)?.[0];
    this.at += found?.length ?? 0;
    return found;
  }

  private expect(token: string | RegExp, what = `"${String(token)}"`): string {
    return this.take(token) ?? this.fail(what);
  }

  private fail(expected: string): never {
    throw new KernelError(
      "LOAD_FAILED",
      `Cannot read the op schema "${this.text}": expected ${expected} at character ${this.at + 1}.`,
    );
  }
}

/** Parses a schema as a kernel declares it, or as libtorch prints it. */
export function parseSchema(text: string): Schema {
  return new Parser(text).schema();
}

/** A type as a schema spells it. */
export function formatType(type: SchemaType): string {
  return type.kind === "named" ? type.name : formatType(type.of) + (type.kind === "list" ? "[]" : "?");
}
