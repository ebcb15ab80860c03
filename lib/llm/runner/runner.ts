import type { DeviceName } from "../../runtime/device/device.js";
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Engine, Request } from "../engine/engine.js";
import { streamOf, type Generation, type Summary, type Token } from "./generation.js";
import { checkTokens, settingsOf, type GenerateOptions, type Settings } from "../sampling/options.js";
import { withinLimit } from "../text/prompt-limit.js";
import { TextStream } from "../text/text-stream.js";
import type { Tokenizer } from "../text/tokenizer.js";

/** Text, or token ids. */
export type Prompt = string | ArrayLike<number> | ArrayLike<bigint>;

/** What the layers above know about a call, beyond the user's options. */
export interface Guidance {
  /** How many of the prompt's tokens the conversation's next prompt is likely to start with. */
  readonly stable?: number;
}

/** Runs the calls on one model. They queue, and each reuses the KV cache of the prefix that it shares with the last. */
export class Runner {
  readonly device: DeviceName;
  /** The dtype of the weights on the device. */
  readonly dtype: DType;
  readonly vocabularySize: number;
  /** The context window, in tokens. It holds the prompt and the answer, except for the answer's last token. */
  readonly maxContext: number;
  /** The token ids that end an answer by default. */
  readonly stopTokens: readonly number[];
  readonly #engine: Engine;
  readonly #running = new Set<AbortController>();
  #queue: Promise<unknown> = Promise.resolve();
  #disposed = false;

  /** Runs one sequence at a time on the megakernel. */
  static ofEngine(engine: Engine, tokenizer: Tokenizer | undefined): Runner {
    return new Runner(engine, tokenizer);
  }

  private constructor(
    engine: Engine,
    /** Undefined for a folder that has none. */
    readonly tokenizer: Tokenizer | undefined,
  ) {
    const { layout, device } = engine.memory.plan;
    this.#engine = engine;
    this.device = device;
    this.dtype = engine.memory.dtype;
    this.vocabularySize = layout.shape.vocabulary;
    this.maxContext = layout.shape.attention.context;
    const stopTokens = new Set([...layout.config.stopTokens, tokenizer?.endToken ?? -1]);
    this.stopTokens = [...stopTokens].filter((id) => id >= 0 && id < this.vocabularySize);
  }

  /** Continues a prompt. Bad arguments throw from the call itself. */
  generate(prompt: Prompt, options: GenerateOptions, { stable = Infinity }: Guidance = {}): Generation {
    const settings = settingsOf("generate", options, this);
    return this.#stream(this.#tokensOf(prompt), stable, settings);
  }

  /** The logits of the token after the prompt. */
  async logits(prompt: Prompt): Promise<Float32Array> {
    const tokens = this.#tokensOf(prompt);
    return this.#inTurn([], ({ signal }) =>
      this.#engine.logits({ prompt: tokens, stable: Infinity, signal }),
    );
  }

  /** Drops the cached prefix, so that the next call prefills its whole prompt. */
  reset(): void {
    this.#queue = this.#queue.then(() => this.#engine.reset());
  }

  /** Frees the GPU's memory. Calls that are under way end with `DISPOSED`. */
  dispose(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    const { memory } = this.#engine;
    if (this.#running.size === 0) return memory.dispose();
    for (const call of this.#running) call.abort(disposedError());
    const free = () => memory.dispose();
    this.#queue.then(() => memory.stream.synchronize()).then(free, free);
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

  /** Runs `task` after all earlier ones. A call that is aborted while it waits fails at once. */
  async #inTurn<Result>(
    signals: (AbortSignal | undefined)[],
    task: (call: AbortController) => Promise<Result>,
  ): Promise<Result> {
    if (this.#disposed) throw disposedError();
    signals.forEach(checkWanted);
    const call = new AbortController();
    const forward = (event: Event) => call.abort(abortedError(event.target as AbortSignal));
    for (const signal of signals) signal?.addEventListener("abort", forward);
    this.#running.add(call);
    const earlier = this.#queue;
    const result = new Promise((resolve) => {
      call.signal.addEventListener("abort", resolve);
      void earlier.then(resolve);
    }).then(() => {
      call.signal.throwIfAborted();
      return task(call);
    });
    this.#queue = Promise.allSettled([earlier, result]).then(() => undefined);
    try {
      return await result;
    } finally {
      this.#running.delete(call);
      for (const signal of signals) signal?.removeEventListener("abort", forward);
    }
  }

  #stream(prompt: Int32Array, stable: number, settings: Settings): Generation {
    if (settings.stop.length > 0) this.tokenizerFor("a stop string");
    return streamOf(
      (emit, cancelled) =>
        this.#inTurn([settings.signal, cancelled], (call) =>
          this.#answer({ prompt, stable, signal: call.signal }, settings, emit, call),
        ),
      () => checkWanted(settings.signal),
    );
  }

  async #answer(
    request: Request,
    settings: Settings,
    emit: (token: Token) => void,
    call: AbortController,
  ): Promise<Summary> {
    const { prompt } = request;
    const { maxTokens, sampling, stop } = settings;
    const count = Math.min(maxTokens, this.maxContext + 1 - prompt.length);
    const text = this.tokenizer && new TextStream(this.tokenizer, prompt, stop);
    const start = performance.now();
    let [first, last, generatedTokens, stopped] = [start, start, 0, false];
    const onToken = (id: number) => {
      last = performance.now();
      if (++generatedTokens === 1) first = last;
      stopped = sampling.stopTokens.includes(id);
      let piece = text?.push(id, stopped) ?? "";
      if (stopped || generatedTokens === count) piece += text?.end() ?? "";
      emit({ id, text: piece });
      if (!text?.stopped) return;
      stopped = true;
      call.abort(STOP_STRING);
    };

    const reusedTokens = await this.#engine.prepare(request);
    const speculation = settings.speculate ? this.#engine.speculation(prompt, sampling) : undefined;
    try {
      if (count > 0) await this.#engine.decode(request, count, sampling, onToken, { speculation });
    } catch (error) {
      if (error !== STOP_STRING) throw error;
    }
    return {
      reason: stopped ? "stop" : count < maxTokens ? "context" : "length",
      promptTokens: prompt.length,
      reusedTokens,
      generatedTokens,
      draftedTokens: speculation?.draftedTokens ?? 0,
      acceptedTokens: speculation?.acceptedTokens ?? 0,
      promptMs: first - start,
      generateMs: last - first,
    };
  }
}

/** The kernel sees only token ids, so a stop string ends its launch through an abort with this reason. */
const STOP_STRING = Symbol("stop string");

const disposedError = () => new KernelError("DISPOSED", "This model has been disposed.");
const abortedError = ({ reason }: AbortSignal) =>
  new KernelError("ABORTED", "The call was aborted.", { cause: reason });

function checkWanted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortedError(signal);
}
