/** Checks single arguments, and writes them to the frame. */
import { invalidArgument } from "../base/arguments.js";
import { deviceName, resolveDevice } from "../runtime/device/device.js";
import { KernelError } from "../base/errors.js";
import * as frame from "../runtime/native/frame.js";
import { dtypeInfo } from "../runtime/tensor/dtype.js";
import { putTensor } from "../runtime/tensor/internals.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import type { Parameter } from "./signature.js";

/** Writes one argument of a call on `device`. */
export type Writer = (value: unknown, device: number) => void;

const isInt64 = (value: unknown): value is number | bigint =>
  Number.isSafeInteger(value) || (typeof value === "bigint" && BigInt.asIntN(64, value) === value);

function putString(value: unknown, label: string): void {
  if (typeof value !== "string" || value.includes("\0"))
    throw invalidArgument(label, "a string with no NUL in it", value);
  frame.putString(value);
}

export function wrongDevice(label: string, tensor: Pick<Tensor, "device">, device: number): KernelError {
  const name = deviceName(device);
  return new KernelError(
    "DEVICE_MISMATCH",
    `${label} is on ${tensor.device}, but the call runs on ${name}. Move it with \`.to("${name}")\`.`,
  );
}

/**
 * Passes a tensor that no plan covers. The kernel may write it, so a contiguous copy cannot stand in for it.
 */
function putUnplanned(value: unknown, device: number, label: string, writes = true): void {
  if (!(value instanceof Tensor)) throw invalidArgument(label, "a Tensor", value);
  if (value.layout.device !== device) throw wrongDevice(label, value, device);
  if (!value.isContiguous) {
    throw new KernelError(
      "LAYOUT_MISMATCH",
      `${label} is not contiguous, which the kernel may assume. Pass \`.contiguous()\`.`,
    );
  }
  putTensor(value, writes);
}

/** For an op with no declared parameters: the JavaScript type decides. Whole numbers go as integers. */
export function putUndeclared(value: unknown, device: number, label: string): void {
  if (value instanceof Tensor) putUnplanned(value, device, label);
  else if (value === null || value === undefined) frame.putNone();
  else if (isInt64(value)) frame.putInt(value);
  else if (typeof value === "number") frame.putFloat(value);
  else if (typeof value === "boolean") frame.putBool(value);
  else if (typeof value === "string") putString(value, label);
  else if (Array.isArray(value)) {
    frame.putList(value.length);
    for (const item of value) putUndeclared(item, device, label);
  } else {
    throw invalidArgument(label, "a Tensor, number, 64-bit BigInt, boolean, string, array or null", value);
  }
}

function itemWriter(parameter: Parameter, label: string): Writer {
  const refuse = (expected: string, value: unknown) => {
    throw invalidArgument(label, expected, value);
  };
  switch (parameter.type) {
    case "tensor": {
      const writes = parameter.role !== "input";
      if (parameter.list) return (value, device) => putUnplanned(value, device, label, writes);
      return (value) => putTensor(value as Tensor, writes); // the plan has checked it
    }
    case "int":
      return (value) => (isInt64(value) ? frame.putInt(value) : refuse("an integer", value));
    case "float":
      return (value) => (typeof value === "number" ? frame.putFloat(value) : refuse("a number", value));
    case "bool":
      return (value) => (typeof value === "boolean" ? frame.putBool(value) : refuse("true or false", value));
    case "string":
      return (value) => putString(value, label);
    case "dtype":
      return (value) => frame.putDType(dtypeInfo(value, label).key);
    case "device":
      return (value) => frame.putDevice(resolveDevice(value ?? null, label));
    case undefined:
      return (value, device) => putUndeclared(value, device, label);
  }
}

/** `label` names the argument in errors. */
export function writerFor(parameter: Parameter, label: string): Writer {
  const item = itemWriter(parameter, label);
  const whole: Writer = !parameter.list
    ? item
    : (value, device) => {
        if (!Array.isArray(value)) throw invalidArgument(label, "an array", value);
        frame.putList(value.length);
        for (const entry of value) item(entry, device);
      };
  return parameter.optional
    ? (value, device) => (value === null ? frame.putNone() : whole(value, device))
    : whole;
}

/** The device of the first tensor among the arguments, also in arrays. */
export function firstDevice(values: readonly unknown[]): number | undefined {
  for (const value of values) {
    const device =
      value instanceof Tensor ? value.layout.device : Array.isArray(value) ? firstDevice(value) : undefined;
    if (device !== undefined) return device;
  }
  return undefined;
}
