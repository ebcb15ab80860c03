import { KernelError, type ErrorCode, type Tensor } from "node-kernels";
import { expect } from "vitest";

/** Expects a function to throw, or a promise to reject with, a `KernelError`. */
export async function expectFailure(action: unknown, code: ErrorCode, message: RegExp | string = /./) {
  const error = await (async () => void (await (typeof action === "function" ? action() : action)))().catch(
    (e) => e,
  );
  expect(error).toBeInstanceOf(KernelError);
  expect(`${error.code}: ${error.message}`).toMatch(new RegExp(`^${code}: `));
  expect(error.message).toMatch(message);
}

export async function valuesOf(tensor: Tensor) {
  return [...(await tensor.toArray())];
}

export const range = (length: number) => Float32Array.from({ length }, (_, i) => i);

const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView) =>
  Buffer.from(buffer, byteOffset, byteLength);

/** Quick on large arrays, where `toEqual` is not. */
export function expectSameBytes(actual: ArrayBufferView, expected: ArrayBufferView) {
  expect(actual.constructor).toBe(expected.constructor);
  expect(bytesOf(actual).equals(bytesOf(expected))).toBe(true);
}
