import { setImmediate } from "node:timers/promises";
import { checkRules, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { reportingErrors } from "../../hub/failures.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Tokenize } from "../subword/subword-tokenizer.js";
import { embedBatch } from "./bert.js";
import { EMBED_RULES, type EmbedOptions } from "./options.js";
import type { Settings } from "./settings.js";
import type { Weights } from "./weights.js";

/** A batch ends once it has this many tokens. On the CPU, the event loop waits while a batch runs. */
const BATCH_TOKENS = { gpu: 16_384, cpu: 512 };

/** A model that turns texts into vectors. */
export class Embedder implements Disposable {
  /** The length of each vector. */
  readonly dimension: number;
  /** The most tokens of a text that count, the special ones included. The rest are cut off. */
  readonly maxLength: number;
  /** The prompts that the repo names, such as `query`. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly device: DeviceName;
  /** Of the weights and activations. Pooling is in float32. */
  readonly dtype: DType;
  readonly #settings: Settings;
  readonly #weights: Weights;
  readonly #tokenize: Tokenize;

  /** @internal */
  constructor(settings: Settings, weights: Weights, tokenize: Tokenize) {
    this.dimension = settings.hidden * settings.pooling.length;
    this.maxLength = settings.maxLength;
    this.prompts = settings.prompts;
    this.device = weights.words.device;
    this.dtype = weights.words.dtype;
    this.#settings = settings;
    this.#weights = weights;
    this.#tokenize = tokenize;
  }

  /** The ids of a whole text, with the special tokens around it. `embed` uses at most `maxLength` of them. */
  tokenize(text: string): number[] {
    if (typeof text !== "string") throw invalidArgument("text", "a string", text);
    return this.#tokenize(text);
  }

  /** A vector for each text, in their order. */
  async embed(texts: readonly string[], options: EmbedOptions = {}): Promise<Float32Array[]> {
    if (!Array.isArray(texts)) throw invalidArgument("texts", "an array of strings", texts);
    const bad = texts.findIndex((text) => typeof text !== "string");
    if (bad >= 0) throw invalidArgument(`texts[${bad}]`, "a string", texts[bad]);
    checkRules("embed", options, EMBED_RULES);
    const { prompt = this.#settings.defaultPrompt, signal } = options;
    if (prompt && !this.#settings.poolsPrompt) {
      throw new KernelError(
        "UNSUPPORTED_MODEL",
        'This repo leaves a prompt\'s tokens out of the pooling, which loadEmbedder cannot do. Pass `prompt: ""`.',
      );
    }
    return reportingErrors(() => this.#embedAll([...(texts as string[])], prompt, signal), signal);
  }

  async #embedAll(texts: string[], prompt: string, signal?: AbortSignal): Promise<Float32Array[]> {
    const vectors: Float32Array[] = [];
    const collect = (values: Float32Array) => {
      for (let start = 0; start < values.length; start += this.dimension)
        vectors.push(values.slice(start, start + this.dimension));
    };
    // Each batch is tokenized while the GPU works on the one before.
    let reading: Promise<Float32Array> | undefined;
    for (const batch of this.#batches(texts, prompt)) {
      if (reading) collect((await Promise.all([reading, setImmediate()]))[0]);
      signal?.throwIfAborted();
      if (this.#weights.words.disposed) throw new KernelError("DISPOSED", "This embedder has been disposed.");
      using result = embedBatch(this.#settings, this.#weights, batch);
      reading = result.toArray();
    }
    if (reading) collect(await reading);
    return vectors;
  }

  *#batches(texts: string[], prompt: string): Generator<number[][]> {
    const budget = this.device === "cpu" ? BATCH_TOKENS.cpu : BATCH_TOKENS.gpu;
    for (let next = 0; next < texts.length;) {
      const batch = [];
      for (let tokens = 0; tokens < budget && next < texts.length; tokens += batch.at(-1)!.length)
        batch.push(this.#tokenize(prompt + texts[next++]!, this.maxLength));
      yield batch;
    }
  }

  /** Frees the weights. A second call does nothing. */
  dispose(): void {
    this.#weights[Symbol.dispose]();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
