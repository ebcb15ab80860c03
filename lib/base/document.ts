import * as v from "valibot";
import { type ErrorCode, KernelError, messageOf } from "./errors.js";

/** Decodes UTF-8 (a BOM is dropped), parses it as JSON or TOML and checks its shape. */
export function parseDocument<Schema extends v.GenericSchema>(
  bytes: Uint8Array,
  parse: (text: string) => unknown,
  schema: Schema,
  source: string,
  code: ErrorCode = "INVALID_FILE",
): v.InferOutput<Schema> {
  let value: unknown;
  try {
    value = parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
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
