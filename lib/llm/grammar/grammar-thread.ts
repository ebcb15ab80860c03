/** The calling side of one grammar thread. */
import { LRUCache } from "lru-cache";
import { KernelError, messageOf } from "../../base/errors.js";
import { Thread } from "../../base/thread.js";
import type { Constraint } from "../sampling/constraint.js";
import type { Grammar } from "./rules.js";
import type { Jobs, Move, Vocabulary } from "./worker.js";

const CACHED_GRAMMARS = 64;
/** A thread with nothing to do for this long ends, to free its memory. */
const IDLE_MS = 10 * 60_000;
/** How often a compilation is checked for being wanted. A quick one ends first, which spares the thread and its grammars. */
const CHECK_MS = 500;

/** The next mask, or the message of a failure. */
type MoveResult = Int32Array | string | undefined;

export class GrammarThread {
  /** The key of the grammar that it is compiling. */
  compiling: string | undefined;
  readonly #thread: Thread<Jobs>;
  readonly #grammars = new LRUCache<string, true>({
    max: CACHED_GRAMMARS,
    dispose: (_, key, reason) => {
      if (reason === "evict") this.#thread.run("forget", [key]).catch(() => undefined);
    },
  });
  readonly #answers = new Set<number>();
  #nextAnswer = 0;
  #batch: { moves: Move[]; results: Promise<MoveResult[]> } | undefined;
  /** The masks that the thread refers to by their slots. */
  readonly #masks: Int32Array[] = [];
  #idleMs = IDLE_MS;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(
    vocabulary: Vocabulary,
    /** Called when a compilation or an answer ends. */
    private readonly onRelease: () => void,
  ) {
    this.#thread = new Thread("llm/grammar/worker.js", { workerData: vocabulary });
  }

  get isCompiling(): boolean {
    return this.compiling !== undefined;
  }

  get answers(): number {
    return this.#answers.size;
  }

  has(key: string): boolean {
    return this.#grammars.has(key);
  }

  /**
   * Gives the milliseconds that it took, or Infinity if it was given up as unwanted. The only way to stop the engine,
   * then or at `limitMs`, is to end the thread.
   */
  async compile(key: string, grammar: Grammar, limitMs: number, isWanted = () => true): Promise<number> {
    this.compiling = key;
    let timer: NodeJS.Timeout | undefined;
    let [isLate, isGivenUp] = [false, false];
    try {
      await this.#thread.run("ready", []);
      const deadline = performance.now() + limitMs;
      timer = setInterval(() => {
        isLate = performance.now() >= deadline;
        isGivenUp ||= !isWanted();
        if (isLate || isGivenUp) this.#close();
      }, CHECK_MS);
      const elapsed = await this.#thread.run("compile", [key, grammar]);
      this.#grammars.set(key, true);
      return elapsed;
    } catch (cause) {
      this.#close();
      if (isGivenUp) return Infinity;
      if (timer === undefined) throw cause;
      const problem = isLate
        ? `takes over ${limitMs / 1000} s to compile`
        : `cannot be compiled (${messageOf(cause)})`;
      const remedy = "Simplify it: long counted repetitions in a pattern cost the most";
      throw new KernelError("INVALID_ARGUMENT", `The schema ${problem}. ${remedy}.`, { cause });
    } finally {
      clearInterval(timer);
      this.compiling = undefined;
      this.#release();
    }
  }

  /** Starts an answer under a grammar that this thread has. Each mask is asked for as soon as its token is known. */
  follow(key: string, stopTokens: readonly number[]): Constraint {
    const answer = this.#nextAnswer++;
    this.#answers.add(answer);
    this.#grammars.get(key);
    let mask = this.#make({ answer, grammar: key, stopTokens });
    return {
      allowed: () => mask,
      accept: (token) => {
        if (!stopTokens.includes(token)) mask = this.#make({ answer, token });
      },
      dispose: () => {
        void this.#make({ answer, isOver: true });
        this.#answers.delete(answer);
        this.#release();
      },
    };
  }

  /** From now on, the thread ends whenever it has nothing to do. */
  retire(): void {
    this.#idleMs = 0;
    this.#release();
  }

  /** The moves of one decoding step travel in one message. */
  #make(move: Move): Promise<Int32Array | undefined> {
    const { moves, results } = (this.#batch ??= {
      moves: [],
      results: Promise.resolve().then(() => this.#send()),
    });
    const index = moves.push(move) - 1;
    const mask = results.then(({ [index]: result }) => {
      if (typeof result !== "string") return result;
      // The thread may have crashed and lost its grammars, so later answers compile theirs again.
      this.#grammars.clear();
      throw new KernelError("KERNEL_FAILED", `The grammar engine failed: ${result}`);
    });
    mask.catch(() => undefined);
    return mask;
  }

  async #send(): Promise<MoveResult[]> {
    const { moves } = this.#batch!;
    this.#batch = undefined;
    const results = await this.#thread.run("move", [moves]);
    return results.map((result) =>
      typeof result === "object"
        ? (this.#masks[result.slot] = result.mask ?? this.#masks[result.slot]!)
        : result,
    );
  }

  #release(): void {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(
      () => this.isCompiling || this.answers > 0 || this.#close(),
      this.#idleMs,
    ).unref();
    this.onRelease();
  }

  #close(): void {
    this.#grammars.clear();
    void this.#thread.close();
  }
}
