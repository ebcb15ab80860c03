/** A job's progress through its prompt and its answer. */
import type { Choice, Draw } from "../../ops/sample/sample.js";
import { SAMPLE } from "../../runtime/native/kernel-constants.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Stint } from "../executor/executor.js";
import { noneAllowedError, notFiniteError } from "../sampling/logits.js";
import { SCORING } from "../sampling/sampler.js";
import type { Job, Outcome } from "./job.js";
import type { Lease } from "./paged-cache.js";
import type { Speculation } from "./speculation.js";

interface Callbacks {
  /** Called when a parked sequence can go on, or has ended. */
  wake(): void;
  resolve(outcome: Outcome): void;
  reject(error: unknown): void;
}

export class Sequence {
  /** The prompt, and the answer so far. */
  readonly tokens: number[];
  /** The position of the first token whose logits no step has computed yet. */
  nextOutput: number;
  /** Where a recurrent state is saved for the conversation's next turn. */
  readonly saveAt: number;
  /** Its share of the cache, while it runs. */
  lease: Lease | undefined;
  /** Set while its next token is still on the device: the index in `Executor.chosen`. */
  chosenAt: number | undefined;
  /** Set while it is parked: the logits that wait for a late mask. */
  parked: Tensor<"float32"> | undefined;
  /** Set while it is on the megakernel. */
  stint: Stint | undefined;
  /** False once its logits are not finite. Its pages may then hold NaN, and are not kept. */
  isSound = true;
  /** Set once it needs no more steps. */
  ending: { failed: boolean; error?: unknown } | undefined;
  #reusedTokens: number | undefined;
  /** Whether the sampler has already accepted the token that is read next. */
  #isForeseen = false;

  constructor(
    readonly job: Job,
    readonly speculation: Speculation | undefined,
    private readonly dtype: DType,
    private readonly callbacks: Callbacks,
  ) {
    const { prompt, scoring, stable } = job;
    this.tokens = Array.from(prompt);
    this.nextOutput = scoring?.from ?? prompt.length - 1;
    this.saveAt = Math.min(stable, prompt.length - 1);
  }

  /** How many tokens no step has taken in yet. One that is still on the device counts, unless it is the answer's last. */
  get pending(): number {
    return this.tokens.length - this.lease!.length + (this.chosenAt !== undefined && this.room > 1 ? 1 : 0);
  }

  /** Whether its job still wants logits of the prompt. */
  get isScoring(): boolean {
    return this.job.scoring !== undefined && this.nextOutput < this.job.prompt.length - 1;
  }

  /** How many more tokens it may get. */
  get room(): number {
    return this.job.prompt.length + (this.job.answer?.count ?? 0) - this.tokens.length;
  }

  start(lease: Lease): void {
    this.lease = lease;
    if (this.#reusedTokens !== undefined) return;
    this.#reusedTokens = lease.length;
    this.job.onStart?.();
  }

  /** Whether the logits at `position` give a token of the answer. */
  answersAt(position: number): boolean {
    return this.job.answer !== undefined && position >= this.job.prompt.length - 1;
  }

  /** A promise while the mask for the logits at `position` has not come. */
  lateMask(position: number): Promise<void> | undefined {
    return this.answersAt(position) && !this.ending ? this.job.answer!.sampler.prepare() : undefined;
  }

  /** What to do with the logits at `position`, which are in `row`: nothing, if it has ended. */
  drawAt(position: number, row: number): Draw | undefined {
    const { prompt, scoring, answer } = this.job;
    if (this.ending) return undefined;
    if (!this.answersAt(position))
      return {
        row,
        position,
        settings: SCORING,
        alternatives: scoring?.alternatives,
        given: prompt[position + 1],
      };
    try {
      return answer!.sampler.draw(row, position);
    } catch (error) {
      return void this.fail(error);
    }
  }

  /** Gives a constraint its token ahead of `read`, so that it can start on the next mask. False if there is none. */
  foresee(position: number, { id }: Choice): boolean {
    const sampler = this.job.answer?.sampler;
    if (!sampler?.isConstrained || id < 0 || this.ending || !this.answersAt(position)) return false;
    try {
      sampler.accept(id);
    } catch (error) {
      this.fail(error);
    }
    return (this.#isForeseen = true);
  }

  /** Takes in what came of the logits at `position`. It is given those too if its job wants them. */
  read(position: number, choice: Choice, logits?: Float32Array): void {
    const { prompt, scoring, answer } = this.job;
    const { id } = choice;
    if (id === SAMPLE.notFinite) this.isSound = false;
    if (id < 0)
      this.fail(id === SAMPLE.notFinite ? notFiniteError(position, this.dtype) : noneAllowedError());
    const answers = this.answersAt(position);
    if (answers) {
      // Even after the end, a later step may have taken this token in, or the 0 that stands for none.
      this.tokens.push(Math.max(id, 0));
      this.chosenAt = undefined;
    }
    if (this.ending) return;
    try {
      if (answers) {
        if (!this.#isForeseen) answer!.sampler.accept(id);
        this.#isForeseen = false;
        this.speculation?.add(id);
        if (!answer!.onToken(choice)) this.finish();
        return;
      }
      if (logits) scoring!.onLogits!(logits, position);
      if (position === prompt.length - 1) this.finish();
      else scoring?.onLogprobs?.(choice.logprobs!);
    } catch (error) {
      this.fail(error);
    }
  }

  /** Leaves the batch with its newest logits, until the mask has come and `choose` has drawn from them. */
  async park(logits: Tensor<"float32">, choose: (draw: Draw) => Promise<Choice>): Promise<void> {
    const position = this.tokens.length - 1;
    this.parked = logits;
    await this.lateMask(position);
    try {
      const draw = this.drawAt(position, 0);
      if (draw) this.read(position, await choose(draw));
    } catch (error) {
      this.fail(error);
    }
    logits.dispose();
    this.parked = undefined;
    this.callbacks.wake();
  }

  finish(): void {
    this.ending ??= { failed: false };
    this.stint?.interrupt();
  }

  fail(error: unknown): void {
    this.ending ??= { failed: true, error };
    this.stint?.interrupt();
  }

  /** Reports how it ended. */
  settle(): void {
    this.parked?.dispose();
    if (this.ending!.failed) return this.callbacks.reject(this.ending!.error);
    const { draftedTokens = 0, acceptedTokens = 0 } = this.speculation ?? {};
    this.callbacks.resolve({ reusedTokens: this.#reusedTokens!, draftedTokens, acceptedTokens });
  }
}
