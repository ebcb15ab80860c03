/** A model's `config.json`, as the families read it. */
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import type { Network } from "../spec/spec.js";

/** One file for each. docs/development.md says how to add one. */
export interface Family {
  /** Its values of `model_type`. */
  readonly types: readonly string[];
  /** What `transformers` takes for the common keys that a config leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  describe(config: Config): Network;
}

export const size = v.pipe(v.number(), v.safeInteger(), v.minValue(1));
export const positive = v.pipe(v.number(), v.finite(), v.gtValue(0));
export const flag = v.nullish(v.boolean(), false);

/** Past these sizes a config is taken to be damaged. Some also bound the memory that its spec takes. */
const LIMITS = {
  vocab_size: 2 ** 20,
  hidden_size: 2 ** 17,
  num_hidden_layers: 256,
  num_attention_heads: 256,
};

const COMMON = {
  vocab_size: size,
  hidden_size: size,
  num_hidden_layers: size,
  num_attention_heads: size,
  num_key_value_heads: v.nullish(size),
  head_dim: v.nullish(size),
  max_position_embeddings: size,
  rms_norm_eps: v.nullish(v.pipe(v.number(), v.minValue(0)), 1e-6),
  tie_word_embeddings: flag,
};

type Values<Entries extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<Entries, undefined>>;

export class Config {
  /** The keys that every family has. */
  readonly common: Values<typeof COMMON>;
  readonly headSize: number;

  constructor(
    /** The language model's part of the file, over the family's defaults. */
    private readonly values: Readonly<Record<string, unknown>>,
    /** Names the file in errors. */
    readonly source: string,
    /** The context that the user asked for, if any. */
    readonly wantedContext: number | undefined,
  ) {
    this.common = this.read(COMMON);
    for (const [key, limit] of Object.entries(LIMITS))
      this.atMost(key, this.common[key as keyof typeof LIMITS], limit);
    const { head_dim, hidden_size, num_attention_heads } = this.common;
    this.headSize = this.atMost("head_dim", head_dim ?? Math.floor(hidden_size / num_attention_heads), 256);
  }

  read<Entries extends v.ObjectEntries>(entries: Entries): Values<Entries> {
    return checkShape(this.values, v.object(entries), this.source, "INVALID_FILE");
  }

  /** Refuses a config that sets any of these keys, which would change the result in a way that is not implemented. */
  refuse(...keys: string[]): void {
    const key = keys.find((name) => this.values[name]);
    if (key) throw this.unsupported(`${key} set`, "models without it");
  }

  atMost(key: string, value: number, limit: number): number {
    if (value > limit) throw this.unsupported(`${key} ${value}`, `up to ${limit}`);
    return value;
  }

  /** One value for each layer: the list under `key`, or else what `otherwise` gives for each index. */
  perLayer<Value extends string | number>(
    key: string,
    allowed: readonly Value[],
    otherwise: (index: number) => Value,
  ): Value[] {
    const layers = this.common.num_hidden_layers;
    const given = this.read({ [key]: v.nullish(v.array(v.unknown())) })[key];
    if (!given) return Array.from({ length: layers }, (_, index) => otherwise(index));
    if (given.length !== layers) throw this.invalid(`it has ${layers} layers and ${given.length} ${key}`);
    const unknown = given.findIndex((value) => !allowed.includes(value as Value));
    if (unknown < 0) return given as Value[];
    throw this.unsupported(`${JSON.stringify(given[unknown])} in ${key}`, allowed.join(" and "));
  }

  unsupported(found: string, needed: string): KernelError {
    return unsupportedModel(this.source, found, needed);
  }

  invalid(problem: string): KernelError {
    return new KernelError("INVALID_FILE", `${this.source} is malformed: ${problem}.`);
  }
}

export const unsupportedModel = (source: string, found: string, needed: string): KernelError =>
  new KernelError("UNSUPPORTED_MODEL", `${source} has ${found}, but node-kernels runs only ${needed}.`);
