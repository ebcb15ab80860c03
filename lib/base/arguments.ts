import { inspect } from "node:util";
import { KernelError } from "./errors.js";

/** For modules that `Tensor` itself depends on. */
export const isTensor = (value: unknown): boolean =>
  Object.prototype.toString.call(value) === "[object Tensor]";

/** The error for an argument of the wrong kind: "`name` must be `expected`, but got …". */
export function invalidArgument(name: string, expected: string, value: unknown): KernelError {
  const limits = {
    depth: 1,
    maxArrayLength: 8,
    maxStringLength: 80,
    breakLength: Infinity,
    customInspect: false,
  };
  const found = isTensor(value) ? String(value) : inspect(value, limits);
  return new KernelError("INVALID_ARGUMENT", `${name} must be ${expected}, but got ${found}.`);
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  // Not a comparison with Object.prototype, of which each vm context has its own.
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Refuses anything but an object with only these keys, so that a misspelt option is never ignored. */
export function checkOptions(caller: string, options: unknown, known: readonly string[]): void {
  if (!isPlainObject(options)) throw invalidArgument(`The options of ${caller}`, "an object", options);
  for (const key in options) {
    if (!known.includes(key)) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        `${caller} has no option "${key}". It takes: ${known.join(", ")}.`,
      );
    }
  }
}

/**
 * For a method whose namesake in PyTorch, NumPy or JavaScript takes over `count` arguments, where ignoring those would give
 * a wrong result. The index and the array that `map` or `forEach` passes to a callback are allowed.
 */
export function refuseExtra(given: IArguments, count: number, message: string): void {
  if (given.length <= count || given[count] === undefined) return;
  const isCallback = typeof given[1] === "number" && typeof given[2] === "object";
  if (!isCallback) throw new KernelError("INVALID_ARGUMENT", message);
}

/** What an option must be: the words that complete "must be …" in an error, and the test. */
export type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

export const numberIn = (low: number, high: number): Rule => [
  `a number from ${low} to ${high}`,
  (value) => typeof value === "number" && value >= low && value <= high,
];

export const wholeFrom = (low: number): Rule => [
  `a whole number from ${low} up`,
  (value) => Number.isSafeInteger(value) && (value as number) >= low,
];

/** Refuses unknown options, and any that breaks its rule. An undefined option counts as left out. */
export function checkRules(caller: string, options: unknown, rules: Readonly<Record<string, Rule>>): void {
  checkOptions(caller, options, Object.keys(rules));
  for (const [name, value] of Object.entries(options as object)) {
    const [expected, holds] = rules[name]!;
    if (value !== undefined && !holds(value)) throw invalidArgument(name, expected, value);
  }
}

export const SIGNAL: Rule = ["an AbortSignal", (value) => value instanceof AbortSignal];
