/** The key-value pairs of a GGUF file. Reads are recorded, so that no key that matters can go unnoticed. */
import { inspect } from "node:util";
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";

export const COUNT = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const SIZE = v.pipe(COUNT, v.minValue(1));
export const REAL = v.pipe(v.number(), v.finite());

/** An array that is checked without being copied, for those as long as a vocabulary. */
export const listOf = <Item>(type: "string" | "number") =>
  v.custom<Item[]>(
    (value) => Array.isArray(value) && value.every((item) => typeof item === type),
    `Expected an array of ${type}s`,
  );

export class Metadata {
  constructor(
    /** The file, for messages. */
    readonly source: string,
    /** A function stands for a value that is costly to decode. */
    private readonly values: ReadonlyMap<string, unknown>,
    private readonly prefix = "",
    private readonly read = new Set<string>(),
  ) {}

  /** The keys under `name.`, with no need to repeat that. */
  section(name: string): Metadata {
    return new Metadata(this.source, this.values, `${this.prefix}${name}.`, this.read);
  }

  get<Schema extends v.GenericSchema>(name: string, schema: Schema): v.InferOutput<Schema> | undefined {
    const key = this.prefix + name;
    this.read.add(key);
    const stored = this.values.get(key);
    if (stored === undefined) return undefined;
    const value: unknown = typeof stored === "function" ? (stored as () => unknown)() : stored;
    const plain = typeof value === "bigint" ? Number(value) : value;
    return checkShape(plain, schema, `The key "${key}" of ${this.source}`, "INVALID_FILE");
  }

  require<Schema extends v.GenericSchema>(name: string, schema: Schema): v.InferOutput<Schema> {
    const value = this.get(name, schema);
    if (value === undefined) throw this.invalid(`it lacks the key "${this.prefix}${name}"`);
    return value;
  }

  /** Refuses the file if it has the key with any value but `neutral`, with which the key changes nothing. */
  expect(name: string, neutral: unknown): void {
    const value = this.get(name, v.unknown());
    if (value !== undefined && value !== neutral)
      throw this.unsupported(
        `"${this.prefix}${name}" set to ${inspect(value, { maxArrayLength: 8, maxStringLength: 80 })}`,
      );
  }

  /** Refuses the file if this section has a key that has not been read and is not `harmless`. */
  refuseUnread(harmless?: RegExp): void {
    for (const key of this.values.keys()) {
      if (
        key.startsWith(this.prefix) &&
        !this.read.has(key) &&
        !harmless?.test(key.slice(this.prefix.length))
      )
        throw this.unsupported(`the key "${key}"`);
    }
  }

  invalid(problem: string): KernelError {
    return invalidGguf(this.source, problem);
  }

  unsupported(found: string, supported?: Iterable<string>): KernelError {
    const verdict = supported
      ? `but node-kernels runs only ${[...supported].join(", ")}`
      : "which node-kernels does not support. The model would give wrong results without it";
    return new KernelError("UNSUPPORTED_MODEL", `${this.source} has ${found}, ${verdict}.`);
  }
}

export function invalidGguf(source: string, problem: string, cause?: unknown): KernelError {
  return new KernelError("INVALID_FILE", `${source} is not a valid GGUF file: ${problem}.`, { cause });
}
