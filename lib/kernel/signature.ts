/** Signatures: what an op takes, and how its outputs follow from its inputs. `docs/kernels.md` has the format. */
import { isPlainObject } from "../base/arguments.js";
import { KernelError, type ErrorCode } from "../base/errors.js";
import { ALIGNMENT } from "../runtime/native/shared-constants.js";
import { DTYPES, type DType } from "../runtime/tensor/dtype.js";
import type { Shape } from "../runtime/tensor/layout.js";
import { isShapePattern, type ShapePattern } from "./shape-pattern.js";

/** The key of `metadata.json` that holds a kernel's signatures. */
export const METADATA_KEY = "node-kernels";
export const SIGNATURES_FORMAT = 1;

const TYPES = ["tensor", "int", "float", "bool", "string", "dtype", "device"] as const;
const ROLES = ["input", "inout", "output", "scratch"] as const;
const EMPTY_RULES = ["refuse", "skip"] as const;
const LAYOUTS = ["contiguous", "rows", "columns", "rows-or-columns", "strided"] as const;

/** A default that follows from the call's shapes: the size of this name, to a power (by default 1). */
export interface SizeDefault {
  readonly size: string;
  /** A size to add first, if the call has a tensor that fixes it. */
  readonly plus?: string;
  readonly power?: number;
}

export const isSizeDefault = (value: unknown): value is SizeDefault =>
  isPlainObject(value) && typeof value.size === "string" && typeof (value.power ?? 1) === "number";

export interface Parameter {
  readonly name: string;
  /** A second name for it among the named arguments. */
  readonly alias?: string;
  /** May be left out where the binary declares it. */
  readonly type?: (typeof TYPES)[number];
  /** An array of `type`. */
  readonly list?: boolean;
  /** Takes null, which is then also the default. */
  readonly optional?: boolean;
  /** A value, or a `SizeDefault`. */
  readonly default?: unknown;

  /** `run` allocates outputs, which it returns, and scratch, which it does not. By default `input`. */
  readonly role?: (typeof ROLES)[number];
  readonly dtype?: DType | readonly DType[];
  /**
   * The name of a tensor whose dtype this one shares. If `dtype` is also given, matching either is enough.
   */
  readonly dtypeOf?: string;
  /** The name of a tensor of the same shape and, unless `dtype` says otherwise, dtype. */
  readonly like?: string;
  readonly shape?: ShapePattern;
  /** `rows` asks only for a last stride of 1, and `columns` for a next-to-last one. By default `contiguous`. */
  readonly layout?: (typeof LAYOUTS)[number];
  /** For an output: the name of an input whose dimensions it keeps in the same order in memory. */
  readonly stridesOf?: string;
  /** `run` fills this tensor with zeros when it allocates it, because the kernel adds to it. */
  readonly zeroed?: boolean;
  /** Bytes that the address, and every stride but the innermost, must be a multiple of. */
  readonly align?: number;
  /**
   * For a tensor that is written: the inputs that may be the very same tensor, because the kernel can work in
   * place. Any other input that shares memory with it is copied before the call.
   */
  readonly inPlace?: string | readonly string[];
  /** For a kernel that cannot take this tensor with no elements: refuse the call, or make it do nothing. */
  readonly empty?: (typeof EMPTY_RULES)[number];
  /** The tensor is in host memory, wherever the call runs. */
  readonly onCpu?: boolean;
}

export interface Signature {
  /** Every parameter in order or, if the binary declares its own, only those that need more detail. */
  readonly parameters: readonly Parameter[];
  /** For an op that returns several values, the index of the one that `run` returns. */
  readonly result?: number;
}

/** A condition in words, and its test. That gets the call's sizes and integers, and its tensors' shapes, by name. */
export type SizeRule = readonly [
  needs: string,
  holds: (sizes: Readonly<Record<string, number>>, shapes: Readonly<Record<string, Shape>>) => boolean,
];

/** A signature from this package's own tables, which can hold code. */
export interface RuledSignature extends Signature {
  /** Limits that shape patterns cannot express. They are checked once for each plan. */
  readonly rules?: readonly SizeRule[];
}

export interface Signatures {
  readonly format?: typeof SIGNATURES_FORMAT;
  /** The op behind `kernel.run`. */
  readonly main?: string;
  readonly ops: Readonly<Record<string, Signature>>;
}

export const isAllocated = ({ role }: Parameter): boolean => role === "output" || role === "scratch";
export const isSingleTensor = ({ type, list }: Parameter): boolean => type === "tensor" && !list;
export const labelOf = (op: string, { name }: Parameter): string => `Argument "${name}" of ${op}`;

// Checked by hand: this is on the path of a cached `getKernel`, and a schema library takes longer to load.
type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

const oneOf = (values: readonly unknown[]): Rule => [
  `one of ${values.join(", ")}`,
  (value) => values.includes(value),
];
const NAME: Rule = ["a name", (value) => typeof value === "string" && value !== ""];
const FLAG: Rule = ["true or false", (value) => typeof value === "boolean"];

const PARAMETER_RULES: Record<keyof Parameter, Rule> = {
  name: NAME,
  alias: NAME,
  type: oneOf(TYPES),
  list: FLAG,
  optional: FLAG,
  default: ["a value", () => true],
  role: oneOf(ROLES),
  dtype: ["a dtype or a list of them", (value) => [value].flat().every((name) => DTYPES.has(name as DType))],
  dtypeOf: NAME,
  like: NAME,
  shape: ['a list of sizes such as 4, "n", "2*n" or one "...batch"', isShapePattern],
  layout: oneOf(LAYOUTS),
  stridesOf: NAME,
  zeroed: FLAG,
  align: oneOf(Array.from({ length: Math.log2(ALIGNMENT) + 1 }, (_, power) => 2 ** power)),
  inPlace: ["a name or a list of them", (value) => [value].flat().every(NAME[1])],
  empty: oneOf(EMPTY_RULES),
  onCpu: FLAG,
};
const SIGNATURE_RULES: Record<keyof Signature, Rule> = {
  parameters: ["a list", Array.isArray],
  result: ["an index", (value) => Number.isInteger(value) && (value as number) >= 0],
};
const SIGNATURES_RULES: Record<keyof Signatures, Rule> = {
  format: [
    `${SIGNATURES_FORMAT} (a later format needs a newer node-kernels)`,
    (value) => value === SIGNATURES_FORMAT,
  ],
  main: NAME,
  ops: ["an object", isPlainObject],
};

/** Returns `value` if it is well formed. `source` names it in the error. */
export function parseSignatures(
  value: unknown,
  source: string,
  code: ErrorCode = "INVALID_FILE",
): Signatures {
  const fail = (path: string, problem: string) =>
    new KernelError(code, `${source} is malformed: ${path} ${problem}.`);
  function check<T>(
    object: unknown,
    rules: Record<keyof T, Rule>,
    required: keyof T & string,
    path: string,
  ): T {
    if (!isPlainObject(object)) throw fail(path, "must be an object");
    for (const [key, [expected, holds]] of Object.entries<Rule>(rules)) {
      if ((object[key] !== undefined || key === required) && !holds(object[key]))
        throw fail(`${path}.${key}`, `must be ${expected}`);
    }
    const unknown = Object.keys(object).find((key) => !Object.hasOwn(rules, key));
    if (unknown !== undefined)
      throw fail(path, `has the key "${unknown}"; the known ones are ${Object.keys(rules).join(", ")}`);
    return object as T;
  }

  const signatures = check<Signatures>(value, SIGNATURES_RULES, "ops", "signatures");
  for (const [op, entry] of Object.entries(signatures.ops)) {
    const names = new Set<string>();
    check<Signature>(entry, SIGNATURE_RULES, "parameters", `ops.${op}`).parameters.forEach(
      (parameter, index) => {
        const path = `ops.${op}.parameters[${index}]`;
        const { name } = check<Parameter>(parameter, PARAMETER_RULES, "name", path);
        if (names.has(name)) throw fail(path, `repeats the name "${name}"`);
        names.add(name);
      },
    );
  }
  return signatures;
}
