/** What a model family's way of writing tool calls consists of. */
import type { JsonGrammar } from "../../grammar/json.js";
import type { Expression } from "../../grammar/rules.js";
import type { JsonType, SchemaReader } from "../../grammar/shapes.js";
import type { Reading, Scanner } from "./scanner.js";

/** How to read a parameter's value, in a format that writes strings without quotes. */
export interface ValueSyntax {
  readonly types: readonly JsonType[];
  /** Whether a grammar makes the model write it as JSON, strings included. */
  readonly isJson: boolean;
}

/** By parameter. The key `undefined` stands for those that are not declared. */
export type ParameterSyntax = ReadonlyMap<string | undefined, ValueSyntax>;

/** Receives the calls that a format reads. Its methods throw `Malformed` for what cannot be a call. */
export interface CallSink {
  /** Starts a call. */
  open(name: string): ParameterSyntax | undefined;
  /** Adds to the JSON text of its arguments. */
  write(text: string): void;
  close(): void;
}

export interface CallFormat {
  /** Recognises how a template writes the sample call in dialect.ts: of `probe_tool`, with `{"key": "value"}`. */
  readonly sample: RegExp;
  /** The text that starts calls. If it is empty, an answer is a call when it starts with a brace. */
  readonly opening: string;
  /** The format's tags that may be control tokens. */
  readonly tags: readonly string[];
  /** For the grammar: what follows the opening, what goes between two calls, and what follows the last. */
  readonly prefix: Expression;
  readonly separator: Expression;
  readonly suffix: Expression;
  /** The grammar of one call. */
  call(name: string, json: JsonGrammar): Expression | undefined;
  /** `isEnforced` tells whether `call` is given this same schema. */
  parameters?(schema: SchemaReader, isEnforced: boolean): ParameterSyntax;
  /** Reads what follows the opening. */
  read(scanner: Scanner, calls: CallSink): Reading;
}

export const OBJECT = { type: "object" };
