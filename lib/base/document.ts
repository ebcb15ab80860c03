import * as v from "valibot";
import { type ErrorCode, KernelError, LFS_POINTER, messageOf } from "./errors.js";

/** Decodes UTF-8 (a BOM is dropped), parses the text with `parse` and checks the result's shape. */
export function parseDocument<Schema extends v.GenericSchema>(
  bytes: Uint8Array,
  parse: (text: string) => unknown,
  schema: Schema,
  source: string,
  code: ErrorCode = "INVALID_FILE",
): v.InferOutput<Schema> {
  let value: unknown;
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    if (text.startsWith("version https://git-lfs.")) throw new Error(LFS_POINTER);
    value = parse(text);
  } catch (cause) {
    throw new KernelError(code, `${source} cannot be parsed: ${messageOf(cause)}`, { cause });
  }
  return checkShape(value, schema, source, code);
}

/** Returns `value` if it fits `schema`; otherwise the error names the first key that does not. */
export function checkShape<Schema extends v.GenericSchema>(
  value: unknown,
  schema: Schema,
  source: string,
  code: ErrorCode,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const key = v.getDotPath(issue);
  const verdict = code === "UNSUPPORTED_MODEL" ? "is not supported" : "is malformed";
  throw new KernelError(code, `${source} ${verdict}${key ? ` at "${key}"` : ""}: ${issue.message}`);
}
