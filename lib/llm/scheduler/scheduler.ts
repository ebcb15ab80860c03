/**
 * Continuous batching. Each step has the newest token of every decoding sequence, and chunks of prompts in the room
 * that is left. Sequences are served in the order that they came. When the pages run out, the youngest gives up its
 * own, and waits to be recomputed. So the oldest always advances. A sequence that runs alone goes on the megakernel,
 * if the executor has one, until another comes.
 */
import { setImmediate } from "node:timers/promises";
import type { Executor, Place, Segment } from "../executor/executor.js";
import { argmax, notFiniteError } from "../sampling/logits.js";
import { decodeAlone } from "./alone.js";
import { speculationAlone, speculationOn } from "./drafting.js";
import type { Backend, Job, Occupancy, Outcome } from "./job.js";
import { Pace } from "./pace.js";
import { PagedCache } from "./paged-cache.js";
import { Sequence } from "./sequence.js";
import type { Speculation } from "./speculation.js";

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
  #lastChunk: Promise<void> | undefined;
  #preemptions = 0;
  /** Whether the first waiting sequence has changed since it was last refused. */
  #hasNewcomer = false;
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
        this.#hasNewcomer ||= place === 0;
        if (place >= 0) this.#waiting.splice(place, 1)[0]!.settle();
        this.#wake();
      };
      const speculation = this.#speculationFor(job, () => sequence);
      const sequence: Sequence = new Sequence(job, speculation, { wake, resolve, reject });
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

  #speculationFor({ answer, prompt }: Job, sequence: () => Sequence): Speculation | undefined {
    if (!answer?.sampler.settings.speculate) return undefined;
    const { solo } = this.executor;
    const reserve = (count: number) => this.#reserveDraft(sequence(), count);
    return solo && answer.sampler.fitsKernel
      ? speculationAlone(solo, prompt, reserve, () => sequence().stint!)
      : speculationOn(this.executor, prompt, reserve);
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
        if (!(await this.#advance())) break;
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

  /** Runs a step, or a stint on the megakernel. Returns false if there is nothing to run. */
  async #advance(): Promise<boolean> {
    const [first, second] = this.#running;
    const { solo } = this.executor;
    const decodesAlone = first && !second && first.pending === 1;
    if (solo && decodesAlone && first.job.answer?.sampler.fitsKernel && !first.isScoring) {
      const hasCompany = () => this.#hasNewcomer && this.sequences > 1;
      await decodeAlone(this.executor, this.#cache, first, hasCompany);
      return true;
    }
    const drafter = this.#drafter();
    const parts = drafter ? [await this.#partWithDraft(drafter)] : this.#plan();
    if (parts.length > 0) await this.#step(parts);
    return parts.length > 0;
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
      // Alone, a prompt's last token goes to the megakernel, as it does when all the rest is cached. So both round alike.
      const kept = this.executor.solo && this.#running.length === 1 ? 1 : 0;
      const length = Math.min(room, pending - kept, pausesAt - position, scoresTo - position);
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
    const next = sequence.tokens[position + length];
    return { sequence, tokens, position, pages, slot, outputs, drafted: draft.length, next };
  }

  async #step(parts: readonly Part[]): Promise<void> {
    const size = this.executor.vocabularySize;
    const start = performance.now();
    const { solo, stream } = this.executor;
    const isOneToken = parts.length === 1 && parts[0]!.tokens.length === 1 && parts[0]!.outputs === 1;
    const stepping = solo && isOneToken ? solo.step(parts[0]!) : this.executor.step(parts);
    // Constraints work while the device does.
    for (const { sequence, outputs } of parts) if (outputs > 0) void sequence.job.answer?.sampler.mask();
    using result = await stepping;
    // Without logits to wait for, a long prompt is kept one chunk ahead of the device.
    if (result.numel === 0) {
      await this.#lastChunk;
      this.#lastChunk = stream?.synchronize().catch(() => undefined);
    }
    if (this.#logits.length < result.numel) this.#logits = new Float32Array(result.numel);
    const logits = this.#logits.subarray(0, result.numel);
    if (result.numel > 0) await result.readInto(logits);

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
