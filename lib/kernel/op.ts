/** The one path of a call, for every kind of kernel: bind, check, allocate, launch. */
import { resolveDevice } from "../runtime/device/device.js";
import { KernelError } from "../base/errors.js";
import { HashCache, mixHash } from "../base/hash-cache.js";
import type { Callable } from "../runtime/native/binding.js";
import * as frame from "../runtime/native/frame.js";
import { allocate, isAligned } from "../runtime/tensor/internals.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import { AliasRules } from "./aliasing.js";
import { Binder } from "./binder.js";
import { copyFor, wrongLayout } from "./layouts.js";
import type { NativeOp } from "./library.js";
import { planTensors, type TensorPlan } from "./plan.js";
import {
  isSingleTensor,
  labelOf,
  type Parameter,
  type RuledSignature,
  type Signature,
  type SizeRule,
} from "./signature.js";
import { firstDevice, putUndeclared, writerFor, type Writer } from "./values.js";

export type Argument = Tensor | number | bigint | boolean | string | null | undefined | readonly Argument[];

/** Positional arguments, then perhaps an object of named ones. */
export type Arguments = (Argument | Readonly<Record<string, Argument>>)[];

export interface Op<Output = Tensor> {
  /** Calls the op as declared, outputs included. On a GPU this only enqueues. */
  (...values: Arguments): unknown;
  /** Allocates the outputs, calls the op, and returns the output, or an array if there are several. */
  run(this: void, ...inputs: Arguments): Output;
}

/** Where calls with no tensor argument run. */
type DefaultDevice = () => number;

interface Plan extends TensorPlan {
  /** The layouts and sizes that it was made for. */
  readonly key: unknown[];
  readonly device: number;
  readonly call: Callable;
}

/** The most plans that each op caches. A plan takes about a kilobyte. */
const MAX_PLANS = 2048;

const keyOf = (value: unknown) => (value instanceof Tensor ? value.layout : value);
const hashOf = (value: unknown) =>
  value instanceof Tensor
    ? value.layout.hash
    : typeof value === "number" || typeof value === "bigint"
      ? Number(value)
      : 0;

function disposeAll(value: unknown): void {
  if (value instanceof Tensor) value.dispose();
  else if (Array.isArray(value)) value.forEach(disposeAll);
}

/** An op whose parameters are known. */
class DeclaredOp {
  readonly #plans = new HashCache<Plan>(MAX_PLANS);
  #latestPlan: Plan | undefined;
  readonly #aliasRules: AliasRules;
  readonly #writers: Writer[];
  // Parameter indices.
  readonly #keyed: number[];
  readonly #aligned: number[];
  readonly #read: number[];
  readonly #written: number[];
  readonly #outputs: number[];
  readonly #hasTensorLists: boolean;

  constructor(
    private readonly name: string,
    private readonly native: NativeOp,
    private readonly parameters: readonly Parameter[],
    private readonly rules: readonly SizeRule[] | undefined,
    private readonly defaultDevice: DefaultDevice,
  ) {
    const where = (holds: (parameter: Parameter) => unknown) =>
      parameters.flatMap((parameter, i) => (holds(parameter) ? i : []));
    const sizeNames = parameters.flatMap(({ shape = [] }) =>
      shape.flatMap((term) => String(term).split(/[*/]/)),
    );
    this.#writers = parameters.map((parameter) => writerFor(parameter, labelOf(name, parameter)));
    this.#aliasRules = new AliasRules(name, parameters);
    const isSize = ({ name, type, list }: Parameter) =>
      sizeNames.includes(name) || (rules && type === "int" && !list);
    this.#keyed = where((parameter) => isSingleTensor(parameter) || isSize(parameter));
    this.#aligned = where((parameter) => parameter.align);
    this.#read = where((parameter) => isSingleTensor(parameter) && parameter.role === "input");
    this.#written = where((parameter) => parameter.role !== "input");
    this.#outputs = where((parameter) => parameter.role === "output");
    this.#hasTensorLists = parameters.some(
      ({ type, list }) => type === undefined || (type === "tensor" && list),
    );
  }

  /** Gives what the function returns, or with `giveOutputs` its output arguments. Changes `values`. */
  invoke(values: unknown[], giveOutputs: boolean): unknown {
    const { allocations, copies, defaults, skipped, device, call } = this.#planFor(values);
    let temporaries: Tensor[] | undefined;
    let succeeded = false;
    try {
      for (const index of copies) temporaries = this.#copyInput(values, index, temporaries);
      for (const index of this.#aligned) {
        if (this.#isMisaligned(values[index], index))
          temporaries = this.#copyInput(values, index, temporaries);
      }
      if (allocations.length < this.#written.length)
        temporaries = this.#aliasRules.separate(values, temporaries);
      for (const { index, layout, zeroed } of allocations) {
        const tensor = (values[index] = allocate(layout));
        if (zeroed) tensor.fill(0);
      }

      for (const { index, value } of defaults) {
        if (values[index] === this.parameters[index]!.default) values[index] = value;
      }

      const writers = this.#writers;
      frame.begin(device, values.length);
      for (let i = 0; i < values.length; i++) writers[i]!(values[i], device);
      const result = skipped ? undefined : call();
      succeeded = true;
      const outputs = this.#outputs;
      if (!giveOutputs || outputs.length === 0) return result;
      disposeAll(result);
      return outputs.length === 1 ? values[outputs[0]!] : outputs.map((index) => values[index]);
    } finally {
      if (temporaries) disposeAll(temporaries);
      for (const { index } of allocations) {
        if (!succeeded || this.parameters[index]!.role === "scratch") disposeAll(values[index]);
      }
    }
  }

  #planFor(values: unknown[]): Plan {
    const latest = this.#latestPlan;
    return latest && this.#fits(latest, values) ? latest : (this.#latestPlan = this.#findPlan(values));
  }

  #fits({ key, device }: Plan, values: unknown[]): boolean {
    const keyed = this.#keyed;
    for (let i = 0; i < keyed.length; i++) if (keyOf(values[keyed[i]!]) !== key[i]) return false;
    return !this.#hasTensorLists || device === this.#deviceOf(values);
  }

  #findPlan(values: unknown[]): Plan {
    let hash = 0;
    const keyed = this.#keyed;
    for (let i = 0; i < keyed.length; i++) hash = mixHash(hash, hashOf(values[keyed[i]!]));
    const plans = this.#plans.bucket(hash);
    for (let i = 0; i < plans.length; i++) if (this.#fits(plans[i]!, values)) return plans[i]!;
    const plan = this.#makePlan(values);
    this.#plans.add(hash, plan);
    return plan;
  }

  #makePlan(values: unknown[]): Plan {
    const device = this.#deviceOf(values);
    // Spreading the object would take as long as planning.
    const { allocations, copies, defaults, skipped } = planTensors(
      this.name,
      this.parameters,
      values,
      device,
      this.rules,
    );
    const key = this.#keyed.map((index) => keyOf(values[index]));
    return { allocations, copies, defaults, skipped, key, device, call: this.native.bind(device) };
  }

  #deviceOf(values: unknown[]): number {
    const placed = values.map((value, index) => (this.parameters[index]!.onCpu ? null : value));
    return (
      firstDevice(this.#read.map((index) => placed[index])) ?? firstDevice(placed) ?? this.defaultDevice()
    );
  }

  /** Whether an input needs a copy to be aligned. Throws for a tensor that is written. */
  #isMisaligned(value: unknown, index: number): boolean {
    const parameter = this.parameters[index]!;
    if (!(value instanceof Tensor) || isAligned(value, parameter.align!)) return false;
    if (parameter.role !== "input") throw wrongLayout(this.name, parameter, value);
    return true;
  }

  #copyInput(values: unknown[], index: number, temporaries: Tensor[] = []): Tensor[] {
    const copy = copyFor(this.parameters[index]!, values[index] as Tensor);
    values[index] = copy;
    temporaries.push(copy);
    return temporaries;
  }
}

/** Whether the binary gave no names. torch then calls the parameters `_0`, `_1` and so on. */
export const areUnnamed = (declared: readonly Parameter[]): boolean =>
  declared.every(({ name }, index) => name === `_${index}`);

/** A signature that lists every one of such parameters, under other names, gives them those names. */
function withNames(declared?: readonly Parameter[], signature?: Signature): readonly Parameter[] | undefined {
  const names = signature?.parameters.map(({ name }) => name);
  if (!declared || names?.length !== declared.length || !areUnnamed(declared)) return declared;
  if (declared.some(({ name }) => names.includes(name))) return declared;
  return declared.map((parameter, index) => ({ ...parameter, name: names[index]!, alias: parameter.name }));
}

/** Lays a signature over what the binary declares. With no signature, any tensor may be written. */
export function mergeParameters(
  name: string,
  declared?: readonly Parameter[],
  signature?: Signature,
): Parameter[] | undefined {
  const parameters = withNames(declared, signature) ?? signature?.parameters;
  const malformed = (problem: string) =>
    new KernelError("INVALID_FILE", `The signature of ${name} ${problem}.`);
  const merged = parameters?.map((parameter): Parameter => {
    const refinement = signature?.parameters.find((other) => other.name === parameter.name);
    return { role: signature ? "input" : "inout", ...parameter, ...refinement };
  });
  for (const { name: own, like, dtypeOf, stridesOf, inPlace, type } of signature?.parameters ?? []) {
    if (!declared && !type) throw malformed(`gives "${own}" no type`);
    const missing = [own, like, dtypeOf, stridesOf, inPlace]
      .flat()
      .find((other) => other && !merged?.some((parameter) => parameter.name === other));
    if (missing) throw malformed(`names "${missing}", which is not one of its parameters`);
  }
  return merged;
}

export function hasRun({ returns, change }: Omit<NativeOp, "bind">, signature?: Signature): boolean {
  return signature !== undefined || (!change && (returns ?? []).some(({ type }) => type === "tensor"));
}

function cannotRun(name: string, { change }: NativeOp): never {
  const problem = change
    ? `${name} has changed since node-kernels' signature for it was written: ${change}. Update node-kernels, ` +
      "load another `version` of the kernel, call"
    : `${name} has no signature, so its outputs cannot be allocated. Allocate them yourself and call`;
  throw new KernelError(
    "NO_SIGNATURE",
    `${problem} \`kernel.ops.${name}(...)\` with every argument, or give \`getKernel\` its \`signatures\`.`,
  );
}

/** Of several returned values, keeps the one that a signature picks. */
function pick(results: unknown, index: number | undefined): unknown {
  if (index === undefined || !Array.isArray(results)) return results;
  disposeAll(results.toSpliced(index, 1));
  return results[index];
}

export function createOp(
  name: string,
  native: NativeOp,
  signature: RuledSignature | undefined,
  defaultDevice: DefaultDevice = resolveDevice,
): Op {
  const parameters = mergeParameters(name, native.parameters, signature);
  if (!parameters) {
    const call = (...values: unknown[]) => {
      const device = firstDevice(values) ?? defaultDevice();
      const callable = native.bind(device);
      frame.begin(device, values.length);
      values.forEach((value, i) => putUndeclared(value, device, `Argument ${i + 1} of ${name}`));
      return callable();
    };
    return Object.assign(call, { run: () => cannotRun(name, native) });
  }

  // A kernel may have dozens of ops, so each is set up when it is first called.
  let op: DeclaredOp | undefined;
  let everything: Binder | undefined;
  let inputs: Binder | undefined;
  const invoke = (values: unknown[], giveOutputs: boolean) =>
    (op ??= new DeclaredOp(name, native, parameters, signature?.rules, defaultDevice)).invoke(
      values,
      giveOutputs,
    );
  const call = (...given: unknown[]) =>
    invoke((everything ??= new Binder(name, parameters, false)).bind(given), false);
  const result = signature?.result;
  const run = (...given: unknown[]) =>
    pick(
      invoke((inputs ??= new Binder(`${name}.run`, parameters, true)).bind(given), true),
      result,
    ) as Tensor;
  return Object.assign(call, { run: hasRun(native, signature) ? run : () => cannotRun(name, native) });
}
