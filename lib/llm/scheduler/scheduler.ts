/**
 * Continuous batching. Each step has the newest token of every decoding sequence, and chunks of prompts in the room
 * that is left. Sequences are served in the order that they came. When the pages run out, the youngest gives up its
 * own, and waits to be recomputed. So the oldest always advances. A sequence that runs alone goes on the megakernel,
 * if the executor has one, until another comes.
 */
import { setImmediate } from "node:timers/promises";
import { outsideScopes } from "../../runtime/tensor/scope.js";
import type { Executor, Place, Solo } from "../executor/executor.js";
import { decodeAlone } from "./alone.js";
import { speculationAlone, speculationOn } from "./drafting.js";
import type { Backend, Job, Occupancy, Outcome } from "./job.js";
import { PagedCache } from "./paged-cache.js";
import { Pipeline, type Part } from "./pipeline.js";
import { Sequence } from "./sequence.js";
import type { Speculation } from "./speculation.js";

/** The most logits that a step computes for one sequence's prompt. They are all read before the event loop turns. */
const PROMPT_LOGITS = 2 ** 22;
/** A sequence waits for another to prefill their common prefix if that saves this many tokens. */
const WORTH_WAITING = 16;

export class Scheduler implements Backend {
  readonly sequences: number;
  /** Both are oldest first, and every running sequence is older than every waiting one. */
  #running: Sequence[] = [];
  readonly #waiting: Sequence[] = [];
  #cache!: PagedCache;
  #pipeline!: Pipeline;
  #preemptions = 0;
  /** Whether the first waiting sequence has changed since it was last refused. */
  #hasNewcomer = false;
  /** Whether something has happened since the loop last looked for work. */
  #isWoken = false;
  #loop: Promise<void> | undefined;

  constructor(
    private readonly executor: Executor,
    sequences: number,
  ) {
    this.sequences = Math.min(sequences, executor.stepTokens, executor.slots || Infinity);
    this.#startAfresh();
  }

  get occupancy(): Occupancy {
    const { pages } = this.executor;
    const { availablePages, cachedPages } = this.#cache;
    return {
      running: this.#running.length,
      pages,
      pagesInUse: pages - availablePages,
      pagesCached: cachedPages,
      preemptions: this.#preemptions,
    };
  }

  run(job: Job): Promise<Outcome> {
    const { signal } = job;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const wake = () => {
        // A running sequence may be in a step, so only the loop takes those out.
        const place = sequence.ending ? this.#waiting.indexOf(sequence) : -1;
        this.#hasNewcomer ||= place === 0;
        if (place >= 0) this.#waiting.splice(place, 1)[0]!.settle();
        this.#wake();
      };
      const speculation = this.#speculationFor(job, () => sequence);
      const sequence: Sequence = new Sequence(job, speculation, this.executor.dtype, {
        wake,
        resolve,
        reject,
      });
      signal.addEventListener("abort", () => {
        sequence.fail(signal.reason);
        wake();
      });
      this.#hasNewcomer ||= this.#waiting.length === 0;
      this.#waiting.push(sequence);
      this.#wake();
    });
  }

  dispose(): void {
    const free = () => this.executor.dispose();
    if (this.#loop) void this.#loop.then(free);
    else free();
  }

  /** The megakernel, if it samples this answer. A drafter's blocks are verified by the general executor instead. */
  #soloFor(answer: Job["answer"]): Solo | undefined {
    return answer?.sampler.fitsKernel && !this.executor.drafter ? this.executor.solo : undefined;
  }

  #speculationFor({ answer, prompt }: Job, sequence: () => Sequence): Speculation | undefined {
    if (!answer?.sampler.settings.speculate) return undefined;
    const solo = this.#soloFor(answer);
    const reserve = (count: number) => this.#reserveDraft(sequence(), count);
    return solo
      ? speculationAlone(solo, prompt, reserve, () => sequence().stint!)
      : speculationOn(this.executor, prompt, reserve);
  }

  #wake(): void {
    this.#isWoken = true;
    this.#pipeline.wake();
    if (this.#running.length + this.#waiting.length > 0) this.#loop ??= outsideScopes(() => this.#runSteps());
  }

  /** Runs until no sequence can advance. */
  async #runSteps(): Promise<void> {
    do {
      if (!this.#pipeline.isBusy) await setImmediate();
      try {
        this.#retire();
        this.#isWoken = false;
        if (!(await this.#advance()) && !this.#isWoken) break;
      } catch (error) {
        // The executor has failed, and what it left in the pages and slots is unknown.
        for (const sequence of this.#running.splice(0)) {
          sequence.fail(error);
          sequence.settle();
        }
        this.#startAfresh();
      }
      this.#retire();
    } while (this.#running.length + this.#waiting.length > 0 || this.#pipeline.isBusy);
    this.#loop = undefined;
  }

  #startAfresh(): void {
    this.#cache = new PagedCache(this.executor);
    this.#pipeline = new Pipeline(this.executor, this.#cache, () => this.#isAlone);
  }

  get #isAlone(): boolean {
    return this.#running.length === 1 && !(this.#hasNewcomer && this.sequences > 1);
  }

  /** Runs a step or a stint on the megakernel, or reads the last step's results. False if there is nothing to do. */
  async #advance(): Promise<boolean> {
    const pipeline = this.#pipeline;
    if (!this.#makeRoom()) return pipeline.drain().then(() => true);
    this.#admit();
    const lone = this.#running[0]!;
    if (this.#isAlone && !lone.parked && !lone.isScoring && lone.pending === 1) {
      const { speculation, job } = lone;
      const solo = this.#soloFor(job.answer);
      if (pipeline.isBusy && (solo || speculation?.wantsPause())) return pipeline.drain().then(() => true);
      if (solo) return decodeAlone(solo, this.#cache, lone, () => !this.#isAlone).then(() => true);
      // In a batch, rejected drafts would cost the others time.
      const hasAnswered = !pipeline.isBusy && lone.tokens.length > job.prompt.length;
      const draft = speculation && hasAnswered ? await speculation.draft(lone.room) : [];
      if (draft.length > 0) {
        this.#reserveDraft(lone, draft.length);
        return pipeline.verify(this.#partOf(lone, 1, draft)).then(() => true);
      }
    }
    const parts = this.#plan();
    if (parts.length === 0 && !pipeline.isBusy) return false;
    await (parts.length > 0 ? pipeline.step(parts) : pipeline.drain());
    return true;
  }

  #retire(): void {
    this.#running = this.#running.filter((sequence) => {
      if (!sequence.ending) return true;
      this.#cache.close(sequence.lease!, sequence.isSound);
      sequence.settle();
      return false;
    });
  }

  /** Gives every running sequence a page for its newest token. False if a preemption must wait for the last step's results. */
  #makeRoom(): boolean {
    for (const sequence of this.#running) {
      while (
        sequence.lease &&
        !this.#cache.reserve(sequence.lease, sequence.lease.length + sequence.pending)
      ) {
        if (this.#pipeline.isBusy) return false;
        const youngest = this.#running.pop()!;
        this.#cache.close(youngest.lease!, true);
        youngest.lease = undefined;
        this.#waiting.unshift(youngest);
        this.#preemptions++;
      }
    }
    return true;
  }

  #admit(): void {
    const running = this.#running;
    this.#hasNewcomer = false;
    while (running.length < this.sequences && this.#waiting.length > 0) {
      const sequence = this.#waiting[0]!;
      const { job, tokens, nextOutput } = sequence;
      if (running.some((other) => this.#isAboutToShare(other, sequence))) return;
      // A spare page for each running sequence keeps the newcomer from being preempted at once.
      const lease = this.#cache.open(
        job.cacheKey,
        tokens,
        Math.min(nextOutput, tokens.length - 1),
        running.length,
      );
      if (!lease) return;
      running.push(this.#waiting.shift()!);
      sequence.start(lease);
      if (lease.length === sequence.saveAt) this.#cache.saveState(lease);
    }
  }

  /** Whether `other` is still to prefill a prefix that `sequence` could then reuse. */
  #isAboutToShare(other: Sequence, { job, tokens, nextOutput }: Sequence): boolean {
    const least = other.lease!.length + WORTH_WAITING;
    const length = this.#cache.isRecurrent ? other.saveAt : least;
    if (other.parked || other.job.cacheKey !== job.cacheKey) return false;
    if (length < least || length > nextOutput) return false;
    let same = 0;
    while (same < length && tokens[same] === other.tokens[same]) same++;
    return same === length;
  }

  /** A lone sequence always gets its pages. */
  #reserveDraft({ lease, tokens }: Sequence, count: number): Place {
    this.#cache.reserve(lease!, tokens.length + count);
    return { position: lease!.length, pages: lease!.pages };
  }

  #plan(): Part[] {
    const ready = this.#running.filter(({ parked }) => !parked);
    const parts = ready.filter(({ pending }) => pending === 1).map((sequence) => this.#partOf(sequence, 1));
    let room = Math.min(
      this.executor.stepTokens - parts.length,
      parts.length > 0 ? this.#pipeline.pace.chunk : Infinity,
    );
    for (const sequence of ready) {
      if (sequence.pending <= 1 || room === 0) continue;
      const { lease, saveAt, nextOutput, pending } = sequence;
      const position = lease!.length;
      const pausesAt = this.#cache.isRecurrent && position < saveAt ? saveAt : Infinity;
      const scoresTo = nextOutput + Math.ceil(PROMPT_LOGITS / this.executor.vocabularySize);
      const kept = this.#endsPromptApart(sequence) ? 1 : 0;
      const length = Math.min(room, pending - kept, pausesAt - position, scoresTo - position);
      const part = this.#partOf(sequence, length);
      parts.push(part);
      // One chunk with many outputs is all that a step can afford.
      room = part.outputs > 1 ? 0 : room - length;
    }
    return parts;
  }

  /**
   * Whether the prompt's last token gets a step of its own. A parked sequence draws outside the pipeline, so its first
   * token could otherwise overtake the unread logprobs of its prompt.
   */
  #endsPromptApart({ isScoring, job }: Sequence): boolean {
    if (isScoring && job.answer?.sampler.isConstrained) return true;
    return Boolean(this.executor.solo?.endsPrompts) && this.#running.length === 1;
  }

  #partOf(sequence: Sequence, length: number, draft: readonly number[] = []): Part {
    const { chosenAt, nextOutput, tokens: known } = sequence;
    const { length: position, pages, slot } = sequence.lease!;
    const tokens =
      chosenAt === undefined ? known.slice(position, position + length).concat(draft) : [~chosenAt];
    const outputs = Math.max(0, position + tokens.length - nextOutput);
    return {
      sequence,
      tokens,
      position,
      pages,
      slot,
      outputs,
      drafted: draft.length,
      next: known[position + length],
    };
  }
}
