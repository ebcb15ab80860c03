/** A job's progress through its prompt and its answer. */
import type { Stint } from "../executor/executor.js";
import type { Choice, Mask } from "../sampling/sampler.js";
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
  /** The position of the first token whose logits are still to be read. */
  nextOutput: number;
  /** Where a recurrent state is saved for the conversation's next turn. */
  readonly saveAt: number;
  /** Its share of the cache, while it runs. */
  lease: Lease | undefined;
  /** Whether it holds logits, and waits for its constraint's mask. */
  isParked = false;
  /** False once its logits are not finite. Its pages may then hold NaN, and are not kept. */
  isSound = true;
  /** Set once it needs no more steps. */
  ending: { failed: boolean; error?: unknown } | undefined;
  /** Set while it is on the megakernel. */
  stint: Stint | undefined;
  #reusedTokens: number | undefined;

  constructor(
    readonly job: Job,
    readonly speculation: Speculation | undefined,
    private readonly callbacks: Callbacks,
  ) {
    const { prompt, scoring, stable } = job;
    this.tokens = Array.from(prompt);
    this.nextOutput = scoring?.from ?? prompt.length - 1;
    this.saveAt = Math.min(stable, prompt.length - 1);
  }

  /** How many of its tokens no step has taken in yet. */
  get pending(): number {
    return this.tokens.length - this.lease!.length;
  }

  /** Whether its job still wants logits of the prompt. */
  get isScoring(): boolean {
    return this.job.scoring !== undefined && this.nextOutput < this.job.prompt.length - 1;
  }

  /** How many more tokens it may generate. */
  get room(): number {
    return this.job.prompt.length + (this.job.answer?.count ?? 0) - this.tokens.length;
  }

  start(lease: Lease): void {
    this.lease = lease;
    if (this.#reusedTokens !== undefined) return;
    this.#reusedTokens = lease.length;
    this.job.onStart?.();
  }

  /** Takes in the logits at `nextOutput`, which are valid during the call only. `best` is their argmax. */
  read(logits: Float32Array, best: number): void {
    const { prompt, scoring, answer } = this.job;
    const position = this.nextOutput++;
    if (position < prompt.length) scoring?.onLogits(logits, position);
    if (position < prompt.length - 1) return;
    if (!answer) return this.finish();
    const mask = answer.sampler.mask();
    if (mask instanceof Promise) void this.#park(logits.slice(), best, mask);
    else this.#choose(logits, best, mask);
  }

  /** Takes in a token that the megakernel has sampled. */
  takeFromKernel(id: number): void {
    this.nextOutput++;
    this.job.answer!.sampler.accept(id);
    try {
      this.#take({ id });
    } catch (error) {
      this.fail(error);
    }
  }

  finish(): void {
    this.ending ??= { failed: false };
    this.stint?.interrupt();
  }

  fail(error: unknown): void {
    this.ending ??= { failed: true, error };
    this.stint?.interrupt();
  }

  /** Fails because its logits are not finite. */
  spoil(error: unknown): void {
    this.isSound = false;
    this.fail(error);
  }

  /** Reports how it ended. */
  settle(): void {
    if (this.ending!.failed) return this.callbacks.reject(this.ending!.error);
    const { draftedTokens = 0, acceptedTokens = 0 } = this.speculation ?? {};
    this.callbacks.resolve({ reusedTokens: this.#reusedTokens!, draftedTokens, acceptedTokens });
  }

  async #park(logits: Float32Array, best: number, pending: Promise<Mask>): Promise<void> {
    this.isParked = true;
    try {
      const mask = await pending;
      if (!this.ending) this.#choose(logits, best, mask);
    } catch (error) {
      this.fail(error);
    }
    this.isParked = false;
    this.callbacks.wake();
  }

  #choose(logits: Float32Array, best: number, mask: Mask): void {
    this.#take(this.job.answer!.sampler.choose(logits, best, mask));
  }

  #take(choice: Choice): void {
    this.tokens.push(choice.id);
    this.speculation?.add(choice.id);
    if (!this.job.answer!.onToken(choice)) this.finish();
  }
}
