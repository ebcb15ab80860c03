/** Writes a grammar in xgrammar's EBNF. An expression is a string; undefined stands for one that nothing matches. */
import { KernelError } from "../../base/errors.js";

export type Expression = string;

/** Plain data, from which any thread can make a matcher. */
export interface Grammar {
  readonly ebnf: string;
  /** The `maxLength` that each length probe stands for: see length-limits.ts. */
  readonly maxLengths: readonly number[];
}

/** Bounds the time that writing a grammar takes. A step is a rule, a subschema or a state of a pattern's automaton. */
const MAX_STEPS = 50_000;
/** The engine numbers its rules in 16 bits. It makes one of each group in parentheses, and unrolls repetitions. */
const MAX_RULES = 30_000;
const MAX_UNROLLED = 256;

const tooComplex = () =>
  new KernelError(
    "INVALID_ARGUMENT",
    "The schema is too complex to enforce. Simplify its patterns and unions, or split it into several requests.",
  );

export const escapeCodePoint = (code: number): string => `\\U${code.toString(16).padStart(8, "0")}`;

export const literal = (text: string): Expression =>
  `"${text.replace(/[^ !#-[\]-~]/gu, (character) => escapeCodePoint(character.codePointAt(0)!))}"`;

export const NOTHING = literal("");

/**
 * xgrammar 0.1.27 merges the common starts and the common ends of a rule's choices at once, so that `"xc" | "ab" | "ac"`
 * also matches "xb". Each choice therefore ends in an empty rule of its own, and no two have a common end.
 */
export function either(choices: readonly (Expression | undefined)[]): Expression | undefined {
  const possible = [...new Set(choices)].filter((choice) => choice !== undefined);
  return possible.length > 1
    ? `(${possible.map((choice, at) => `${choice} end${at}`).join(" | ")})`
    : possible[0];
}

/** A choice of sequences, of which no two have a common start. Unlike `either`, it keeps a last rule a tail call. */
export function branching(sequences: readonly (readonly Expression[])[]): Expression {
  const byFirst = new Map<Expression, (readonly Expression[])[]>();
  for (const [first = NOTHING, ...rest] of sequences)
    byFirst.set(first, [...(byFirst.get(first) ?? []), rest]);
  const choices = Array.from(byFirst, ([first, rests]) =>
    rests.length === 1 ? [first, ...rests[0]!].join(" ") : `${first} (${branching(rests)})`,
  );
  return choices.join(" | ");
}

export class Rules {
  readonly maxLengths: number[] = [];
  readonly #lines: string[] = [];
  readonly #byBody = new Map<string, string>();
  readonly #byKey = new Map<string, Expression | undefined>();
  #names = 0;
  #steps = 0;
  #unrolled = 0;

  step(count = 1): void {
    if ((this.#steps += count) > MAX_STEPS) throw tooComplex();
  }

  /** From `least` to `most` of an item. */
  repeat(item: Expression, least: number, most: number): Expression {
    this.#unrolled += Math.min(most === Infinity ? least : most, MAX_UNROLLED);
    return `${this.add(item)}{${least},${most === Infinity ? "" : most}}`;
  }

  /** A name to `define` later, for a rule that refers to itself. */
  reserve(): string {
    this.step();
    return `r${this.#names++}`;
  }

  define(name: string, body: Expression): string {
    this.#lines.push(`${name} ::= ${body}`);
    return name;
  }

  /** Gives an expression a name. Equal ones share a rule, whose masks the engine then computes once. */
  add(body: Expression): string {
    if (!this.#byBody.has(body)) this.#byBody.set(body, this.define(this.reserve(), body));
    return this.#byBody.get(body)!;
  }

  /** Calls `write` only the first time that it is given this key. */
  once<Result extends Expression | undefined>(key: string, write: () => Result): Result {
    if (!this.#byKey.has(key)) this.#byKey.set(key, write());
    return this.#byKey.get(key) as Result;
  }

  /** Any text, up to and including the first `end`. */
  textThrough(end: string): Expression {
    return this.add(`TagDispatch(stop_eos=false, stop_str=(${literal(end)}), loop_after_dispatch=false)`);
  }

  /** Any text. If `trigger` appears in it, `rest` follows and ends it. */
  textUnless(trigger: string, rest: Expression): Expression {
    return this.add(`TagDispatch((${literal(trigger)}, ${this.add(rest)}), loop_after_dispatch=false)`);
  }

  finish(root: Expression): Grammar {
    const text = [`root ::= ${root}`, ...this.#lines].join("\n");
    const ends = [...new Set(text.match(/\bend\d+/g))].map((name) => `\n${name} ::= ${NOTHING}`);
    if (this.#names + ends.length + this.#unrolled + text.split(/\((?!=)/).length > MAX_RULES)
      throw tooComplex();
    return { ebnf: text + ends.join(""), maxLengths: this.maxLengths };
  }
}
