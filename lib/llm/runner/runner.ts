import { createHash } from "node:crypto";
import { setMaxListeners } from "node:events";
import type { DeviceName } from "../../runtime/device/device.js";
import { KernelError } from "../../base/errors.js";
import type { Choice, Logprobs } from "../../ops/sample/sample.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Executor } from "../executor/executor.js";
import { streamOf, type Generation, type Summary, type Token } from "./generation.js";
import type { Constraint, ConstraintMaker } from "../sampling/constraint.js";
import { samplingDefaultsOf } from "../sampling/defaults.js";
import { checkTokens, settingsOf, type GenerateOptions, type SamplingDefaults } from "../sampling/options.js";
import { Sampler } from "../sampling/sampler.js";
import type { Backend, Job, Occupancy, Scoring } from "../scheduler/job.js";
import { Scheduler } from "../scheduler/scheduler.js";
import { withinLimit } from "../text/prompt-limit.js";
import { TextStream } from "../text/text-stream.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { unlessAborted } from "./unless-aborted.js";

/** Text, or token ids. */
export type Prompt = string | ArrayLike<number> | ArrayLike<bigint>;

/** What the layers above know about a call, beyond the user's options. */
export interface Guidance {
  /** How many of the prompt's tokens the conversation's next prompt is likely to start with. */
  readonly stable?: number;
  /** Restricts the answer's tokens, its stop token included. */
  readonly constraint?: ConstraintMaker;
  /** Control tokens whose spelling is to appear in the text, such as the one that opens a tool call. */
  readonly spelt?: readonly number[];
}

export interface CallOptions {
  /** Any of them aborts the call. */
  readonly signals?: (AbortSignal | undefined)[];
  readonly cacheKey?: string;
}

export interface RunnerOptions {
  /** The end tokens in the model's configs. The tokenizer's is added to them. */
  readonly stopTokens: readonly number[];
  /** The parsed generation_config.json, if the model has one. */
  readonly defaults?: unknown;
  /** The most calls that run at once. */
  readonly sequences?: number;
}

/** What a model is doing now. */
export interface Activity extends Occupancy {
  /** How many calls wait for a place in the batch, for pages, or for their constraint to be made. */
  readonly waiting: number;
}

type Traits = Pick<Executor, "device" | "dtype" | "vocabularySize" | "maxContext" | "pageSize">;

/** Runs the calls on one model: checks them, hands them to a `Backend`, and turns their tokens into text. */
export class Runner {
  readonly device: DeviceName;
  /** The dtype of the weights on the device. */
  readonly dtype: DType;
  readonly vocabularySize: number;
  /** The context window, in tokens. It holds the prompt and the answer, except for the answer's last token. */
  readonly maxContext: number;
  /** The token ids that end an answer by default. */
  readonly stopTokens: readonly number[];
  /** The model's own sampling settings. */
  readonly defaults: SamplingDefaults;
  /** The most calls that run at once. Others wait their turn. */
  readonly sequences: number;
  /** How many tokens the KV cache holds, over all calls. */
  readonly cacheTokens: number;
  readonly #backend: Backend;
  readonly #calls = new Set<AbortController>();
  #resets = 0;
  #disposed = false;

  /** Runs sequences in batches. The executor's pages must hold one whole context. */
  static ofExecutor(executor: Executor, tokenizer: Tokenizer | undefined, options: RunnerOptions): Runner {
    return new Runner(new Scheduler(executor, options.sequences ?? 1), executor, tokenizer, options);
  }

  private constructor(
    backend: Backend,
    traits: Traits,
    /** Undefined for a folder that has none. */
    readonly tokenizer: Tokenizer | undefined,
    options: RunnerOptions,
  ) {
    this.#backend = backend;
    this.device = traits.device;
    this.dtype = traits.dtype;
    this.vocabularySize = traits.vocabularySize;
    this.maxContext = traits.maxContext;
    this.sequences = backend.sequences;
    this.cacheTokens = backend.occupancy.pages * traits.pageSize;
    this.defaults = samplingDefaultsOf(options.defaults);
    const stopTokens = new Set([...options.stopTokens, tokenizer?.endToken ?? -1]);
    this.stopTokens = [...stopTokens].filter((id) => id >= 0 && id < this.vocabularySize);
  }

  get activity(): Activity {
    const { occupancy } = this.#backend;
    return { ...occupancy, waiting: this.#calls.size - occupancy.running };
  }

  get isDisposed(): boolean {
    return this.#disposed;
  }

  /** Continues a prompt. Bad arguments throw from the call itself. */
  generate(
    prompt: Prompt,
    options: GenerateOptions,
    { stable = Infinity, constraint, spelt }: Guidance = {},
  ): Generation {
    const settings = settingsOf("generate", options, this);
    const tokens = this.#tokensOf(prompt);
    if (settings.stop.length > 0) this.tokenizerFor("a stop string");
    const promptLogprobs: Logprobs[] = [];
    const alternatives = settings.promptLogprobs;
    const onLogprobs = (logprobs: Logprobs) => void promptLogprobs.push(logprobs);
    const scoring = alternatives === undefined ? undefined : { from: 0, alternatives, onLogprobs };
    const generation = streamOf(
      (emit, cancelled) =>
        this.#call([settings.signal, cancelled], async (signal) => {
          const job = { prompt: tokens, stable, cacheKey: this.#keyOf(settings.cacheKey), signal, scoring };
          const sampler = new Sampler(settings, tokens, constraint && (await make(constraint, signal)));
          try {
            return await this.#answer(job, sampler, emit, spelt);
          } finally {
            sampler.dispose();
          }
        }),
      () => checkWanted(settings.signal),
    );
    return scoring ? Object.assign(generation, { promptLogprobs }) : generation;
  }

  /** The logits of the token after the prompt. */
  async logits(prompt: Prompt): Promise<Float32Array> {
    const tokens = this.#tokensOf(prompt);
    const result = new Float32Array(this.vocabularySize);
    await this.score(tokens, { from: tokens.length - 1, onLogits: (logits) => result.set(logits) });
    return result;
  }

  /** Reads a prompt that has been checked, and generates nothing. Later prompts may share what precedes `from`. */
  async score(prompt: Int32Array, scoring: Scoring, options: CallOptions = {}): Promise<void> {
    const { signals = [], cacheKey = "" } = options;
    await this.#call(signals, (signal) =>
      this.#backend.run({ prompt, stable: scoring.from, cacheKey: this.#keyOf(cacheKey), signal, scoring }),
    );
  }

  /** Later calls reuse no prefix of an earlier one. */
  reset(): void {
    this.#resets++;
  }

  /** Frees the device's memory. Calls that are under way end with `DISPOSED`. */
  dispose(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    for (const call of this.#calls) call.abort(disposedError());
    this.#backend.dispose();
  }

  tokenizerFor(use: string): Tokenizer {
    if (this.tokenizer) return this.tokenizer;
    throw new KernelError(
      "INVALID_ARGUMENT",
      `This model has no tokenizer.json, which ${use} needs. Add one to its folder, or work with token ids.`,
    );
  }

  #tokensOf(prompt: Prompt): Int32Array {
    if (typeof prompt === "string")
      prompt = this.tokenizerFor("a prompt of text").encode(prompt, this.maxContext);
    const tokens = checkTokens("prompt", withinLimit(this.maxContext, prompt), this.vocabularySize);
    if (tokens.length === 0)
      throw new KernelError("INVALID_ARGUMENT", "The prompt is empty. It needs at least one token.");
    return tokens;
  }

  /** A hash, so that the cache holds no long key. */
  #keyOf(cacheKey: string): string {
    return createHash("sha256").update(`${this.#resets} ${cacheKey}`, "utf16le").digest("base64");
  }

  /** Runs `task` with a signal that follows all of `signals`, and `dispose`. */
  async #call<Result>(
    signals: (AbortSignal | undefined)[],
    task: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    if (this.#disposed) throw disposedError();
    signals.forEach(checkWanted);
    const call = new AbortController();
    const forward = (event: Event) => call.abort(abortedError(event.target as AbortSignal));
    for (const signal of signals) {
      // Many calls may share a signal, and Node would warn of a leak at the eleventh.
      if (signal) setMaxListeners(0, signal);
      signal?.addEventListener("abort", forward);
    }
    this.#calls.add(call);
    try {
      return await task(call.signal);
    } finally {
      this.#calls.delete(call);
      for (const signal of signals) signal?.removeEventListener("abort", forward);
    }
  }

  async #answer(
    job: Job,
    sampler: Sampler,
    emit: (token: Token) => void,
    spelt?: readonly number[],
  ): Promise<Summary> {
    const { prompt } = job;
    const { maxTokens, sampling, stop } = sampler.settings;
    const count = Math.min(maxTokens, this.maxContext + 1 - prompt.length);
    const text = this.tokenizer && new TextStream(this.tokenizer, prompt, stop, spelt);
    let [start, first, last, generatedTokens, stopped] = [0, 0, 0, 0, false];
    const onStart = () => void (start = first = last = performance.now());
    const onToken = ({ id, logprobs }: Choice) => {
      last = performance.now();
      if (++generatedTokens === 1) first = last;
      stopped = sampling.stopTokens.includes(id);
      let piece = text?.push(id, stopped) ?? "";
      if (stopped || generatedTokens === count) piece += text?.end() ?? "";
      emit(logprobs ? { id, text: piece, logprobs } : { id, text: piece });
      stopped ||= text?.stopped ?? false;
      return !stopped && generatedTokens < count;
    };
    const answer = count > 0 ? { count, sampler, onToken } : undefined;
    const outcome = await this.#backend.run({ ...job, onStart, answer });
    return {
      reason: stopped ? "stop" : count < maxTokens ? "context" : "length",
      ...(text?.stopped && { stopString: text.stopString }),
      promptTokens: prompt.length,
      generatedTokens,
      ...outcome,
      promptMs: first - start,
      generateMs: last - first,
    };
  }
}

/** An abort does not wait for the constraint, which is then disposed of when it comes. */
async function make(maker: ConstraintMaker, signal: AbortSignal): Promise<Constraint> {
  const making = Promise.resolve(maker());
  try {
    return await unlessAborted(making, signal);
  } catch (error) {
    making.then((constraint) => constraint.dispose()).catch(() => undefined);
    throw error;
  }
}

export const disposedError = () => new KernelError("DISPOSED", "This model has been disposed.");
const abortedError = ({ reason }: AbortSignal) =>
  new KernelError("ABORTED", "The call was aborted.", { cause: reason });

export function checkWanted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortedError(signal);
}
