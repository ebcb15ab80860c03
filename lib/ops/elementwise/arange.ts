import { invalidArgument, isPlainObject } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { resolveDevice } from "../../runtime/device/device.js";
import { dtypeInfo, type DTypeInfo } from "../../runtime/tensor/dtype.js";
import { Layout } from "../../runtime/tensor/layout.js";
import type { Tensor, TensorOptions } from "../../runtime/tensor/tensor.js";
import { outOf, writeResult, type OutOption } from "../common/arguments.js";
import { Chain } from "./chain.js";
import { BOOL, checkSupported, resultOf, widen, type Lowering } from "./program/terms.js";

export type ArangeOptions = TensorOptions & OutOption;

const OPTIONS = ["dtype", "device", "out"];
const chains = new Map<DTypeInfo, Chain>();

/** Each element is start + index · step, worked out in 64 bits so that errors do not add up. */
function chainFor(dtype: DTypeInfo): Chain {
  const wide = dtypeInfo(dtype.isFloat ? "float64" : "int64");
  const lower: Lowering = (terms, program) => {
    const [start, step] = terms.map((term) => widen(term, wide));
    const value = program.index().convert(step!.type).mul(step!).add(start!);
    return resultOf(terms, dtype, widen(resultOf(terms, wide, value), dtype));
  };
  const chain = new Chain("arange", ['"start"', '"step"'], lower, true);
  chains.set(dtype, chain);
  return chain;
}

function checkBound(name: string, value: unknown, dtype: DTypeInfo): asserts value is number {
  if (dtype.isFloat ? Number.isFinite(value) : Number.isSafeInteger(value)) return;
  const expected = dtype.isFloat ? "a finite number" : `an integer, since the result is ${dtype.name}`;
  throw invalidArgument(`Argument "${name}" of arange`, expected, value);
}

/** From `start` (0 by default) up to but not including `end`. Whole numbers give int64, and others float32. */
export function arange(end: number, options?: ArangeOptions): Tensor;
export function arange(start: number, end: number, options?: ArangeOptions): Tensor;
export function arange(start: number, end: number, step: number, options?: ArangeOptions): Tensor;
export function arange(...given: unknown[]): Tensor {
  const last = given[given.length - 1];
  const options = (last === undefined || isPlainObject(last) ? given.pop() : undefined) as
    ArangeOptions | undefined;
  const out = outOf("arange", options, OPTIONS);
  if (given.length > 3) throw invalidArgument("The options of arange", "an object", given[3]);
  const [start, end, step = 1] = given.length < 2 ? [0, given[0]] : given;
  const dtype = dtypeInfo(
    options?.dtype ?? out?.dtype ?? (given.every(Number.isSafeInteger) ? "int64" : "float32"),
  );
  if (dtype === BOOL) throw new KernelError("DTYPE_MISMATCH", "arange cannot make a bool tensor.");
  checkSupported("arange", dtype);
  checkBound("start", start, dtype);
  checkBound("end", end, dtype);
  checkBound("step", step, dtype);
  const steps = (end - start) / step;
  if (step === 0 || steps < 0)
    throw invalidArgument('Argument "step" of arange', `a number that leads from ${start} to ${end}`, step);

  const result = Layout.of(resolveDevice(options?.device ?? out?.device), dtype, [
    Math.abs(Math.ceil(steps)),
  ]);
  const chain = chains.get(dtype) ?? chainFor(dtype);
  return writeResult("arange", result, out, (target) => chain.run([start, step], target));
}
