/**
 * Makes constraints from grammars, on worker threads.
 *
 * A compiled grammar cannot leave the thread that compiled it, and a thread computes no masks while it compiles. So a
 * new grammar goes to a thread that serves no answer, where it holds up nobody. If it proves quick and many threads are
 * already serving, it is compiled again on one of those, so that there is always a free thread for the next.
 * A grammar that many answers follow at once is compiled on more threads, so that a batch's masks come within a step.
 */
import { createHash } from "node:crypto";
import type { Constraint } from "../sampling/constraint.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { GrammarThread } from "./grammar-thread.js";
import type { Grammar } from "./rules.js";
import type { Vocabulary } from "./worker.js";

const MAX_THREADS = 12;
/** Quick grammars share this many threads. */
const SHARED_THREADS = 4;
/** A mask takes about 40 µs, and a thread's masks have only part of a GPU's step of 1 ms. */
const ANSWERS_PER_THREAD = 8;
/** A crowded grammar gets another thread while fewer than this many are busy. */
const CROWD_THREADS = 8;
const QUICK_MS = 300;
const COMPILE_LIMIT_MS = 20_000;

interface Compilation {
  readonly done: Promise<void>;
  /** Those of the answers that wait for it. */
  readonly signals: (AbortSignal | undefined)[];
}

export class GrammarPool {
  readonly #threads: GrammarThread[] = [];
  readonly #vocabulary: Vocabulary;
  /** The grammars that are being compiled. */
  readonly #pending = new Map<string, Compilation>();
  readonly #waiting: (() => void)[] = [];

  /** Control tokens are never allowed, except that those in `spelt` stand for their spelling. */
  constructor(
    tokenizer: Tokenizer,
    spelt: readonly number[],
    private readonly limitMs = COMPILE_LIMIT_MS,
  ) {
    const tokens = Array.from({ length: tokenizer.size }, (_, id) =>
      tokenizer.isText(id) || spelt.includes(id) ? tokenizer.bytesOf(id) : new Uint8Array(),
    );
    this.#vocabulary = {
      bytes: Buffer.concat(tokens),
      lengths: Uint32Array.from(tokens, ({ length }) => length),
    };
  }

  /** A slow compilation is given up once the `signal` of every answer that waits for it has aborted. */
  async constrain(
    grammar: Grammar,
    stopTokens: readonly number[],
    signal?: AbortSignal,
  ): Promise<Constraint> {
    const key = createHash("sha256").update(`${grammar.maxLengths.join()} ${grammar.ebnf}`).digest("base64");
    for (;;) {
      signal?.throwIfAborted();
      const ready = this.#threads.filter((thread) => !thread.isCompiling && thread.has(key));
      ready.sort((a, b) => b.answers - a.answers);
      const thread = ready.find(({ answers }) => answers < ANSWERS_PER_THREAD) ?? ready.at(-1);
      if (thread) {
        if (thread.answers >= ANSWERS_PER_THREAD) this.#spread(key, grammar);
        return thread.follow(key, stopTokens);
      }
      const free = this.#pending.has(key) ? undefined : this.#freeThread();
      if (free) {
        const done = this.#compile(free, key, grammar).finally(() => this.#pending.delete(key));
        this.#pending.set(key, { done, signals: [] });
      }
      const pending = this.#pending.get(key);
      pending?.signals.push(signal);
      await (pending?.done ?? this.#nextRelease());
    }
  }

  /** Ends each thread as soon as its answers have ended. */
  dispose(): void {
    for (const thread of this.#threads) thread.retire();
  }

  async #compile(free: GrammarThread, key: string, grammar: Grammar): Promise<void> {
    const isWanted = () => this.#pending.get(key)!.signals.some((signal) => !signal?.aborted);
    if ((await free.compile(key, grammar, this.limitMs, isWanted)) > QUICK_MS) return;
    for (; ; await this.#nextRelease()) {
      const serving = this.#threads.filter(({ answers }) => answers > 0);
      if (serving.length < SHARED_THREADS || serving.some((thread) => thread.has(key))) return;
      const [shared] = serving
        .filter(({ isCompiling }) => !isCompiling)
        .sort((a, b) => a.answers - b.answers);
      if (shared) return void (await shared.compile(key, grammar, COMPILE_LIMIT_MS));
    }
  }

  /** Compiles a grammar on one more thread if its answers crowd those that have it. Only later answers go there. */
  #spread(key: string, grammar: Grammar): void {
    const holders = this.#threads.filter((thread) => thread.has(key) || thread.compiling === key);
    const answers = holders.reduce((sum, { answers }) => sum + answers, 0);
    const busy = this.#threads.filter(({ isCompiling, answers }) => isCompiling || answers > 0);
    if (answers < holders.length * ANSWERS_PER_THREAD || busy.length >= CROWD_THREADS) return;
    // If this fails, the answers stay on the threads that have the grammar.
    this.#freeThread()
      ?.compile(key, grammar, this.limitMs)
      .catch(() => undefined);
  }

  /** Resolves when a compilation or an answer has ended. */
  #nextRelease(): Promise<void> {
    return new Promise((wake) => this.#waiting.push(wake));
  }

  #freeThread(): GrammarThread | undefined {
    const free = this.#threads.find(({ isCompiling, answers }) => !isCompiling && answers === 0);
    if (free || this.#threads.length === MAX_THREADS) return free;
    // Those who wait are woken a little later, when the answers that wanted the last grammar have taken its thread.
    const wakeAll = () => void setImmediate(() => this.#waiting.splice(0).forEach((wake) => wake()));
    this.#threads.push(new GrammarThread(this.#vocabulary, wakeAll));
    return this.#threads.at(-1);
  }
}
