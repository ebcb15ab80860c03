// An export's signature.json, and the cases that follow from it. A case is one call to trace: an example's sizes,
// with one choice of dtypes, flags and optional arguments.
import * as v from "valibot";
import { KernelError } from "../../base/errors.js";
import { parseTerm } from "../../kernel/shape-pattern.js";
import { isSizeDefault, type Parameter, type Signatures } from "../../kernel/signature.js";
import type { DType } from "../../runtime/tensor/dtype.js";

/** One dimension: the product of the factors over the divisor, rounded up. */
export interface Term {
  readonly factors: readonly (number | string)[];
  readonly divisor: number;
  /** It stands for any number of the caller's dimensions, and the function sees those as one. */
  readonly isRest: boolean;
}

/** A number that is known only at the call. A `size` is at least 1. */
export interface SymbolicNumber {
  readonly name: string;
  readonly kind: "size" | "int" | "float";
  readonly example: number;
}

export type CaseArgument = { readonly name: string } & (
  | { readonly role: string; readonly dtype: DType; readonly shape: readonly Term[] }
  | { readonly value: number | boolean | null }
);

export interface Case {
  readonly op: string;
  readonly label: string;
  readonly numbers: readonly SymbolicNumber[];
  readonly arguments: readonly CaseArgument[];
  /** By a Triton kernel's name, settings that pick one of its autotuner's configurations. */
  readonly autotune: Readonly<Record<string, object>>;
}

type Value = number | boolean | string | null;
type Choice = ReadonlyMap<string, Value>;

const value = v.nullable(v.union([v.number(), v.boolean(), v.string()]));
export const examplesSchema = v.pipe(
  v.array(
    v.objectWithRest(
      { autotune: v.optional(v.record(v.string(), v.record(v.string(), value))) },
      v.union([value, v.pipe(v.array(value), v.nonEmpty())]),
    ),
  ),
  v.nonEmpty("expected at least one example"),
);
type Example = v.InferOutput<typeof examplesSchema>[number];

/** Triton compiles in that tensors start at a multiple of this many bytes. */
const ALIGNMENT = 16;
/** Each takes about a second for each GPU. */
const MAX_CASES = 256;
const TYPES: readonly unknown[] = ["tensor", "int", "float", "bool"];
const OTHER_KEYS = ["list", "layout", "stridesOf", "zeroed", "onCpu"] as const;

const invalid = (op: string, problem: string) =>
  new KernelError("INVALID_PROJECT", `signature.json, op ${JSON.stringify(op)}: ${problem}`);

function checkParameter(op: string, parameter: Parameter): void {
  const { name, type, role, optional } = parameter;
  const unsupported = [
    ...OTHER_KEYS.filter((key) => parameter[key] !== undefined),
    ...(TYPES.includes(type) ? [] : [`the type ${type}`]),
    ...(role === "scratch" ? ["the role scratch"] : []),
    ...(role === "output" && optional ? ["optional"] : []),
  ];
  if (unsupported.length > 0)
    throw invalid(op, `"${name}" has ${unsupported[0]}, which an export cannot have.`);
}

/** A tensor's dimensions, from its `shape` or from that of the tensor that it is `like`. */
export function termsOf(op: string, parameter: Parameter, parameters: readonly Parameter[]): Term[] {
  const shape = parameter.shape ?? parameters.find(({ name }) => name === parameter.like)?.shape;
  if (!shape || shape.some((term) => term === "*" || term === "..."))
    throw invalid(op, `"${parameter.name}" needs a shape with a name or a number for each dimension.`);
  return shape.map(String).map((term) => {
    const { factors, divisor = 1 } = parseTerm(term.replace("...", ""));
    return { factors, divisor: Number(divisor), isRest: term.startsWith("...") };
  });
}

export const namesIn = (terms: readonly Term[]) =>
  terms.flatMap(({ factors }) => factors.filter((factor) => typeof factor === "string"));

const modelOf = ({ dtype, dtypeOf, like }: Parameter) => dtypeOf ?? (dtype ? undefined : like);

/** The values that a parameter may have, given those chosen so far. */
function candidates(op: string, parameter: Parameter, chosen: Choice, wanted: Value[] | undefined): Value[] {
  const { name, type, optional, default: fallback } = parameter;
  const absent = optional ? [null] : [];
  if (type === "tensor" || type === "bool") {
    const model = chosen.get(modelOf(parameter) ?? "") ?? [];
    const all = type === "bool" ? [false, true] : [model, parameter.dtype ?? []].flat();
    if (all.length === 0 && !optional)
      throw invalid(op, `"${name}" needs a dtype, or the dtypeOf a tensor that has one and is always there.`);
    return [...new Set([...all, ...absent])].filter((each) => !wanted || wanted.includes(each));
  }
  const usual = isSizeDefault(fallback)
    ? (Number(chosen.get(fallback.size)) + Number(chosen.get(fallback.plus ?? "") ?? 0)) **
      (fallback.power ?? 1)
    : fallback;
  const values = wanted ?? [(usual as Value | undefined) ?? null];
  const isNumber = type === "int" ? Number.isSafeInteger : Number.isFinite;
  if (values.every((each) => isNumber(each) || (optional && each === null))) return values;
  throw invalid(op, `each example needs ${type === "int" ? "an integer" : "a number"} for "${name}".`);
}

function choicesOf(
  op: string,
  parameters: readonly Parameter[],
  sizes: string[],
  example: Example,
): Choice[] {
  const names = [...sizes, ...parameters.map(({ name }) => name), "autotune"];
  const unknown = Object.keys(example).find((key) => !names.includes(key));
  if (unknown !== undefined)
    throw invalid(op, `an example has the key "${unknown}"; the known ones are ${names.join(", ")}.`);
  const wanted = (name: string) =>
    Object.hasOwn(example, name) ? [example[name] as Value].flat() : undefined;

  let choices: Choice[] = [new Map()];
  const extend = (name: string, values: (chosen: Choice) => Value[]) => {
    choices = choices.flatMap((chosen) => values(chosen).map((each) => new Map(chosen).set(name, each)));
    if (choices.length === 0)
      throw invalid(op, `an example gives "${name}" a value that its parameter forbids.`);
    if (choices.length > MAX_CASES)
      throw invalid(
        op,
        `an example has over ${MAX_CASES} cases. Fix some dtypes, flags or optional tensors in it.`,
      );
  };
  for (const name of sizes) {
    const values = wanted(name);
    if (!values?.every((each) => Number.isSafeInteger(each) && Number(each) > 0))
      throw invalid(op, `each example needs a positive integer for the size "${name}".`);
    extend(name, () => values);
  }
  const modelsFirst = parameters.toSorted((a, b) => Number(!!modelOf(a)) - Number(!!modelOf(b)));
  for (const parameter of modelsFirst.filter(({ name }) => !sizes.includes(name)))
    extend(parameter.name, (chosen) => candidates(op, parameter, chosen, wanted(parameter.name)));
  return choices;
}

export function casesOf(op: string, parameters: readonly Parameter[], examples: readonly Example[]): Case[] {
  if (!/^[a-z]\w*$/i.test(op))
    throw invalid(op, "an op's name is a letter, then letters, digits and underscores.");
  for (const parameter of parameters) checkParameter(op, parameter);
  const tensors = parameters.filter(({ type }) => type === "tensor");
  const shapes = new Map(tensors.map((tensor) => [tensor.name, termsOf(op, tensor, parameters)]));
  const sizes = [...new Set(namesIn([...shapes.values()].flat()))];
  const clash = parameters.find(({ name, type }) => sizes.includes(name) && type !== "int");
  if (clash) throw invalid(op, `"${clash.name}" names both a size and a ${clash.type}.`);

  const toCase = (choice: Choice, { autotune = {} }: Example): Case => {
    const args = parameters.map(({ name, role = "input" }): CaseArgument => {
      const [chosen, shape] = [choice.get(name) ?? null, shapes.get(name)];
      return shape && chosen
        ? { name, role, dtype: chosen as DType, shape }
        : { name, value: chosen as number };
    });
    const kinds = new Map<string, SymbolicNumber["kind"]>();
    for (const { name, type } of parameters)
      if ((type === "int" || type === "float") && choice.get(name) !== null) kinds.set(name, type);
    for (const name of namesIn(args.flatMap((each) => ("shape" in each ? each.shape : []))))
      kinds.set(name, "size");
    const numbers = [...kinds].map(([name, kind]) => ({ name, kind, example: choice.get(name) as number }));
    const label = `${op}(${[...choice].map(([name, each]) => `${name}: ${each}`).join(", ")})`;
    return { op, label, numbers, arguments: args, autotune };
  };
  return examples.flatMap((example) =>
    choicesOf(op, parameters, sizes, example).map((choice) => toCase(choice, example)),
  );
}

/** The signatures as a variant has them. With `align`, Node copies a misaligned input before the call. */
export function withAlignment(signatures: Signatures): Signatures {
  const aligned = (parameter: Parameter) =>
    parameter.type === "tensor"
      ? { ...parameter, align: Math.max(ALIGNMENT, parameter.align ?? 1) }
      : parameter;
  const ops = Object.entries(signatures.ops).map(
    ([op, { parameters }]) => [op, { parameters: parameters.map(aligned) }] as const,
  );
  return { ...signatures, ops: Object.fromEntries(ops) };
}
