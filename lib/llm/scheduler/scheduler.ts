/**
 * Continuous batching. Each step has the newest token of every decoding sequence, and chunks of prompts in the room
 * that is left. Sequences are served in the order that they came. When the pages run out, the youngest gives up its
 * own, and waits to be recomputed. So the oldest always advances.
 */
import { setImmediate } from "node:timers/promises";
import type { Executor, Place, Segment } from "../executor/executor.js";
import { argmax, notFiniteError } from "../sampling/logits.js";
import { speculationOn } from "./drafting.js";
import type { Backend, Job, Occupancy, Outcome } from "./job.js";
import { Pace } from "./pace.js";
import { PagedCache } from "./paged-cache.js";
import { Sequence } from "./sequence.js";

/** The most logits that a step computes for one sequence's prompt. They are all read before the event loop turns. */
const PROMPT_LOGITS = 2 ** 22;
/** A sequence waits for another to prefill their common prefix if that saves this many tokens. */
const WORTH_WAITING = 16;

/** A sequence's part of a step. */
interface Part extends Segment {
  readonly sequence: Sequence;
  readonly drafted: number;
}

export class Scheduler implements Backend {
  readonly sequences: number;
  /** Both are oldest first, and every running sequence is older than every waiting one. */
  #running: Sequence[] = [];
  readonly #waiting: Sequence[] = [];
  #cache: PagedCache;
  readonly #pace = new Pace();
  #logits = new Float32Array(0);
  #preemptions = 0;
  #loop: Promise<void> | undefined;
  /** Ends the loop's wait for a mask in the middle of a draft. */
  #onWake: (() => void) | undefined;

  constructor(
    private readonly executor: Executor,
    sequences: number,
  ) {
    this.sequences = Math.min(sequences, executor.stepTokens, executor.slots || Infinity);
    this.#cache = new PagedCache(executor);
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
        if (place >= 0) this.#waiting.splice(place, 1)[0]!.settle();
        this.#wake();
      };
      const speculation = job.answer?.sampler.settings.speculate
        ? speculationOn(this.executor, job.prompt, (count) => this.#reserveDraft(sequence, count))
        : undefined;
      const sequence: Sequence = new Sequence(job, speculation, { wake, resolve, reject });
      signal.addEventListener("abort", () => {
        sequence.fail(signal.reason);
        wake();
      });
      this.#waiting.push(sequence);
      this.#wake();
    });
  }

  dispose(): void {
    const free = () => this.executor.dispose();
    if (this.#loop) void this.#loop.then(free);
    else free();
  }

  #wake(): void {
    this.#onWake?.();
    if (this.#running.length + this.#waiting.length > 0) this.#loop ??= this.#runSteps();
  }

  /** Runs until no sequence can advance. */
  async #runSteps(): Promise<void> {
    for (;;) {
      await setImmediate();
      try {
        this.#retire();
        this.#makeRoom();
        this.#admit();
        const drafter = this.#drafter();
        const parts = drafter ? [await this.#partWithDraft(drafter)] : this.#plan();
        if (parts.length === 0) break;
        await this.#step(parts);
      } catch (error) {
        // The executor has failed, and what it left in the pages and slots is unknown.
        for (const sequence of this.#running.splice(0)) {
          sequence.fail(error);
          sequence.settle();
        }
        this.#cache = new PagedCache(this.executor);
      }
      this.#retire();
      if (this.#running.length + this.#waiting.length === 0) break;
    }
    this.#loop = undefined;
  }

  #retire(): void {
    this.#running = this.#running.filter((sequence) => {
      if (!sequence.ending) return true;
      this.#cache.close(sequence.lease!, sequence.isSound);
      sequence.settle();
      return false;
    });
  }

  /** Gives every running sequence a page for its newest token. */
  #makeRoom(): void {
    for (const sequence of this.#running) {
      while (sequence.lease && !this.#cache.reserve(sequence.lease, sequence.tokens.length)) {
        const youngest = this.#running.pop()!;
        this.#cache.close(youngest.lease!, true);
        youngest.lease = undefined;
        this.#waiting.unshift(youngest);
        this.#preemptions++;
      }
    }
  }

  #admit(): void {
    const running = this.#running;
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
    if (other.isParked || other.job.cacheKey !== job.cacheKey) return false;
    if (length < least || length > nextOutput) return false;
    let same = 0;
    while (same < length && tokens[same] === other.tokens[same]) same++;
    return same === length;
  }

  /** The sequence to speculate for, if one decodes alone. In a batch, rejected drafts would cost the others time. */
  #drafter(): Sequence | undefined {
    const [first, second] = this.#running;
    if (!first?.speculation || second || first.isParked) return undefined;
    return first.pending === 1 && first.tokens.length > first.job.prompt.length ? first : undefined;
  }

  async #partWithDraft(sequence: Sequence): Promise<Part> {
    const draft = await sequence.speculation!.draft(sequence.room);
    this.#reserveDraft(sequence, draft.length);
    return this.#partOf(sequence, 1, draft);
  }

  /** A lone sequence always gets its pages. */
  #reserveDraft({ lease, tokens }: Sequence, count: number): Place {
    this.#cache.reserve(lease!, tokens.length + count);
    return { position: lease!.length, pages: lease!.pages };
  }

  #plan(): Part[] {
    const ready = this.#running.filter(({ isParked }) => !isParked);
    const parts = ready.filter(({ pending }) => pending === 1).map((sequence) => this.#partOf(sequence, 1));
    let room = Math.min(
      this.executor.stepTokens - parts.length,
      parts.length > 0 ? this.#pace.chunk : Infinity,
    );
    for (const sequence of ready) {
      if (sequence.pending === 1 || room === 0) continue;
      const { lease, saveAt, nextOutput, pending } = sequence;
      const position = lease!.length;
      const pausesAt = this.#cache.isRecurrent && position < saveAt ? saveAt : Infinity;
      const scoresTo = nextOutput + Math.ceil(PROMPT_LOGITS / this.executor.vocabularySize);
      const length = Math.min(room, pending, pausesAt - position, scoresTo - position);
      const part = this.#partOf(sequence, length);
      parts.push(part);
      // One chunk with many outputs is all that a step can afford.
      room = part.outputs > 1 ? 0 : room - length;
    }
    return parts;
  }

  #partOf(sequence: Sequence, length: number, draft: readonly number[] = []): Part {
    const { length: position, pages, slot } = sequence.lease!;
    const tokens = [...sequence.tokens.slice(position, position + length), ...draft];
    const outputs = Math.max(0, position + tokens.length - sequence.nextOutput);
    return { sequence, tokens, position, pages, slot, outputs, drafted: draft.length };
  }

  async #step(parts: readonly Part[]): Promise<void> {
    const size = this.executor.vocabularySize;
    const start = performance.now();
    const stepping = this.executor.step(parts);
    // Constraints work while the device does.
    for (const { sequence, outputs } of parts) if (outputs > 0) void sequence.job.answer?.sampler.mask();
    using result = await stepping;
    if (this.#logits.length < result.numel) this.#logits = new Float32Array(result.numel);
    const logits = await result.readInto(this.#logits.subarray(0, result.numel));

    const chunks = parts.filter(({ sequence }) => sequence.pending > 1);
    const promptTokens = chunks.reduce((sum, { tokens }) => sum + tokens.length, 0);
    if (chunks.length < parts.length) this.#pace.record(promptTokens, performance.now() - start);
    let offset = 0;
    for (const part of parts)
      await this.#takeIn(part, logits.subarray(offset, (offset += part.outputs * size)));
  }

  /** Reads a part's logits, up to its first rejected draft token, and records what the cache now holds. */
  async #takeIn({ sequence, tokens, position, outputs, drafted }: Part, logits: Float32Array): Promise<void> {
    const { vocabularySize: size, dtype } = this.executor;
    let end = position + tokens.length - drafted;
    try {
      for (let row = 0; row < outputs && !sequence.ending; row++) {
        if (drafted > 0 && row > 0) {
          // The sequence is alone, so it may wait for its mask. An abort or a new call ends the wait, and the draft.
          if (sequence.isParked) await new Promise<void>((resolve) => (this.#onWake = resolve));
          if (sequence.ending || sequence.tokens[end] !== tokens[row]) break;
          end++;
        }
        const values = logits.subarray(row * size, (row + 1) * size);
        const best = argmax(values);
        sequence.isSound = best >= 0;
        if (best < 0) throw notFiniteError(sequence.nextOutput, dtype);
        sequence.read(values, best);
      }
    } catch (error) {
      sequence.fail(error);
    }
    if (drafted > 0) {
      this.executor.accept(end - position);
      sequence.speculation!.record(end - position);
    }
    this.#cache.commit(sequence.lease!, sequence.tokens, end);
    if (end === sequence.saveAt && sequence.isSound) this.#cache.saveState(sequence.lease!);
  }
}
