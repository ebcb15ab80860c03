/** Runs a model on token ids. It tracks which tokens are in the KV cache, so that a new prompt reuses their prefix. */
import type { RunAttention } from "../../ops/attention/attention.js";
import type { Stream } from "../../runtime/device/stream.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { Decoder, type Launch } from "./decoder.js";
import { CHUNK_MULTIPLE, type DeviceMemory } from "./memory.js";
import { roundUp } from "./mixers.js";
import type { Ops } from "../../ops/megakernel.js";
import { notFiniteError } from "../sampling/logits.js";
import { GREEDY, type Sampling } from "../sampling/options.js";
import { Predictor } from "./predictor.js";
import { Prefill } from "./prefill.js";
import { PromptLookup } from "../scheduler/prompt-lookup.js";
import { Speculation, type Drafter } from "../scheduler/speculation.js";

export interface Request {
  readonly prompt: Int32Array;
  /** How many of its tokens the next request is expected to start with. */
  readonly stable: number;
  readonly signal: AbortSignal;
}

/** Calls must not overlap. All GPU work is enqueued inside `#stream.run`, which does not last across an await. */
export class Engine {
  readonly #stream: Stream;
  readonly #prefill: Prefill;
  readonly #decoder: Decoder;
  /** The tokens that the KV cache and the DeltaNet state hold. */
  readonly #history: number[] = [];
  /** How many tokens of the history the saved copy of the DeltaNet state covers. */
  #saved = 0;

  constructor(
    ops: Ops,
    attend: RunAttention,
    readonly memory: DeviceMemory,
  ) {
    this.#stream = memory.stream;
    this.#prefill = new Prefill(ops, attend, memory);
    this.#decoder = new Decoder(ops, memory);
  }

  reset(): void {
    this.#history.length = this.#saved = 0;
  }

  /** Prefills the prompt up to its last token, which decoding starts from. Returns how many tokens were reused. */
  async prepare({ prompt, stable, signal }: Request): Promise<number> {
    const end = prompt.length - 1;
    const reused = this.#stream.run(() => this.#rewind(prompt.subarray(0, end)));
    const saveAt = Math.min(stable, end);
    if (this.#isRecurrent && saveAt >= reused && saveAt > this.#saved) {
      await this.#advance(prompt, saveAt, signal);
      this.#stream.run(() => this.memory.savedState.copyFrom(this.memory.state));
      this.#saved = saveAt;
    }
    await this.#advance(prompt, end, signal);
    return reused;
  }

  /** The speculative decoding state for one answer. Undefined on a GPU that cannot verify drafts. */
  speculation(prompt: Int32Array, sampling: Sampling): Speculation | undefined {
    const { layout, canVerify } = this.memory.plan;
    const drafters: Drafter[] = [new PromptLookup()];
    if (layout.predictor) drafters.push(new Predictor(this.#decoder, layout, sampling));
    return canVerify ? new Speculation(drafters, prompt) : undefined;
  }

  /** Generates up to `count` tokens after `prepare`, and passes each to `onToken`, which must not throw. */
  async decode(
    { prompt, signal }: Request,
    count: number,
    sampling: Sampling,
    onToken: (token: number) => void,
    { speculation, keepsLogits }: { speculation?: Speculation; keepsLogits?: boolean },
  ): Promise<void> {
    if (sampling.repetitionPenalty !== 1) {
      const seen = new Uint8Array(this.memory.seen.numel);
      for (const token of prompt) seen[token] = 1;
      this.#stream.run(() => this.memory.seen.copyFrom(seen));
    }
    const history = this.#history;
    const { maxSteps } = this.#decoder;
    const end = history.length + count;
    let next = prompt.at(-1)!;
    let ended = false;
    const goesOn = () => !ended && history.length < end && !signal.aborted;
    const onResult = (token: number) => {
      history.push(next);
      next = token;
      ended = token < 0 || sampling.stopTokens.includes(token);
      if (token < 0 || signal.aborted) return;
      speculation?.add(token);
      onToken(token);
    };
    const interrupt = () => this.#decoder.interrupt();
    signal.addEventListener("abort", interrupt);
    try {
      // The first launch has no draft, so that prompt lookup can index the prompt while the kernel runs.
      let draft: readonly number[] = [];
      while (goesOn()) {
        const position = history.length;
        const launch = { position, sampling, keepsLogits, onResult };
        if (draft.length > 0) speculation!.record(await this.#verify(launch, next, draft));
        else await this.#run(launch, next, Math.min(maxSteps, end - position), speculation);
        const room = Math.min(maxSteps * MEGAKERNEL.verifyTokens, end - history.length);
        draft = speculation && goesOn() ? await speculation.draft(room) : [];
        // The MTP head still lacks the last token, unless it has just drafted from it.
        if (!this.#decoder.hasPredicted) this.#follow([next], position, history.length - 1 - position);
      }
    } finally {
      signal.removeEventListener("abort", interrupt);
    }
    signal.throwIfAborted();
    if (next === MEGAKERNEL.notFinite) {
      const position = history.length - 1;
      this.reset();
      throw notFiniteError(position, this.memory.dtype);
    }
  }

  async logits(request: Request): Promise<Float32Array> {
    await this.prepare(request);
    await this.decode(request, 1, GREEDY, () => undefined, { keepsLogits: true });
    using logits = this.memory.logits.slice(0, 0, this.memory.plan.layout.shape.vocabulary);
    return await this.#stream.run(() => logits.readInto(new Float32Array(logits.numel)));
  }

  #follow(results: readonly number[], position: number, first?: number): void {
    this.#stream.run(() => this.#prefill.follow(results, position, first));
  }

  // `#run` and `#verify` also add every token that they generate, except the last, to the MTP head's KV cache.

  async #run(launch: Launch, token: number, steps: number, speculation?: Speculation): Promise<void> {
    await this.#decoder.run(launch, token, steps, () => speculation?.wantsPause() ?? false);
    this.#follow(this.#history.slice(launch.position + 1), launch.position);
  }

  async #verify(launch: Launch, token: number, draft: readonly number[]): Promise<number> {
    const results = this.#decoder.verify(launch, token, draft);
    try {
      // Accepted tokens always equal the draft, so the MTP head can take in the draft before verification ends.
      this.#follow(draft, launch.position);
    } finally {
      await results;
    }
    return results;
  }

  get #isRecurrent(): boolean {
    return this.memory.state.numel > 0;
  }

  /**
   * Rewinds to the longest reusable prefix of `tokens`, and returns its length. A KV cache can be truncated anywhere,
   * but a DeltaNet state can only go back to its saved copy.
   */
  #rewind(tokens: Int32Array): number {
    const history = this.#history;
    let kept = 0;
    while (kept < tokens.length && tokens[kept] === history[kept]) kept++;
    if (kept < this.#saved) this.#saved = 0;
    if (this.#isRecurrent && (kept < history.length || kept === 0)) {
      kept = this.#saved;
      if (kept > 0) this.memory.state.copyFrom(this.memory.savedState);
      else this.memory.state.fill(0);
    }
    return (history.length = kept);
  }

  /** Prefills up to `end`, in chunks of about equal length. One runs while the next is enqueued. */
  async #advance(prompt: Int32Array, end: number, signal: AbortSignal): Promise<void> {
    const history = this.#history;
    const count = end - history.length;
    const length = roundUp(count / Math.ceil(count / this.memory.plan.chunk), CHUNK_MULTIPLE);
    let previous: Promise<void> | undefined;
    while (history.length < end) {
      signal.throwIfAborted();
      const chunk = prompt.subarray(history.length, Math.min(end, history.length + length));
      try {
        const withNext = prompt.subarray(history.length, history.length + chunk.length + 1);
        this.#stream.run(() => this.#prefill.run(withNext, history.length));
      } catch (error) {
        this.reset(); // some layers have taken the chunk in
        throw error;
      }
      history.push(...chunk);
      const done = this.#stream.synchronize();
      // Whatever waits on the device next reports a failure.
      done.catch(() => undefined);
      await previous;
      previous = done;
    }
  }
}
