/**
 * Makes constraints from grammars, on worker threads.
 *
 * A compiled grammar cannot leave the thread that compiled it, and a thread computes no masks while it compiles. So a
 * new grammar goes to a thread that serves no answer, where it holds up nobody. If it proves quick and many threads are
 * already serving, it is compiled again on one of those, so that there is always a free thread for the next.
 */
import { createHash } from "node:crypto";
import type { Constraint } from "../sampling/constraint.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { GrammarThread } from "./grammar-thread.js";
import type { Grammar } from "./rules.js";
import type { Vocabulary } from "./worker.js";

const MAX_THREADS = 8;
/** Quick grammars share this many threads. */
const SHARED_THREADS = 2;
const QUICK_MS = 200;
const COMPILE_LIMIT_MS = 20_000;

export class GrammarPool {
  readonly #threads: GrammarThread[] = [];
  readonly #vocabulary: Vocabulary;
  /** The grammars that are being compiled, or that wait for a thread. */
  readonly #pending = new Map<string, Promise<void>>();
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

  async constrain(grammar: Grammar, stopTokens: readonly number[]): Promise<Constraint> {
    const key = createHash("sha256").update(`${grammar.maxLengths.join()} ${grammar.ebnf}`).digest("base64");
    for (;;) {
      const ready = this.#threads.filter((thread) => !thread.isCompiling && thread.has(key));
      const [busiest] = ready.sort((a, b) => b.answers - a.answers);
      if (busiest) return busiest.follow(key, stopTokens);
      if (!this.#pending.has(key))
        this.#pending.set(
          key,
          this.#compile(key, grammar).finally(() => this.#pending.delete(key)),
        );
      await this.#pending.get(key);
    }
  }

  async #compile(key: string, grammar: Grammar): Promise<void> {
    let thread;
    while (!(thread = this.#freeThread())) await new Promise<void>((wake) => this.#waiting.push(wake));
    const elapsed = await thread.compile(key, grammar, this.limitMs);
    const serving = this.#threads.filter(({ answers }) => answers > 0);
    const [shared] = serving.filter(({ isCompiling }) => !isCompiling).sort((a, b) => a.answers - b.answers);
    if (shared && serving.length >= SHARED_THREADS && elapsed < QUICK_MS && !shared.has(key))
      await shared.compile(key, grammar, COMPILE_LIMIT_MS);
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
