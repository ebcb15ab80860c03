/** A grammar thread: it compiles grammars, keeps the latest, and computes the masks of the answers that follow them. */
import { workerData } from "node:worker_threads";
import { messageOf } from "../../base/errors.js";
import { serveJobs, type JobContext } from "../../base/thread.js";
import type { Grammar } from "./rules.js";
import { openEngine, type Compiled, type Matcher } from "./xgrammar.js";

/** All the tokens' bytes in one array, which crosses between threads far faster than a list does. */
export interface Vocabulary {
  readonly bytes: Uint8Array;
  readonly lengths: Uint32Array;
}

/** Starts an answer, moves it on by a token, or ends it. */
export type Move = { answer: number } & (
  { grammar: string; stopTokens: readonly number[] } | { token: number } | { isOver: true }
);

/** Both threads keep the latest masks in numbered slots. `mask` is given if it is new to its slot. */
export interface MaskReference {
  readonly slot: number;
  readonly mask?: Int32Array;
}

const KEPT_MASKS = 128;

const { bytes, lengths } = workerData as Vocabulary;
let offset = 0;
const engine = await openEngine(Array.from(lengths, (length) => bytes.subarray(offset, (offset += length))));
const grammars = new Map<string, [Compiled, Grammar]>();
const matchers = new Map<number, Matcher>();

async function make(move: Move): Promise<Int32Array | undefined> {
  if ("grammar" in move)
    matchers.set(move.answer, await engine.match(...grammars.get(move.grammar)!, move.stopTokens));
  const matcher = matchers.get(move.answer);
  if (!("isOver" in move)) return matcher!.next("token" in move ? move.token : undefined);
  matchers.delete(move.answer);
  matcher?.dispose();
  return undefined;
}

const sent: Buffer[] = [];
let sentCount = 0;

/** Answers come to like places again and again, such as inside a string, so most masks need not be sent. */
function reference(mask: Int32Array): MaskReference {
  const own = Buffer.from(mask.buffer);
  const known = sent.findIndex((other) => own.equals(other));
  if (known >= 0) return { slot: known };
  const [slot, copy] = [sentCount++ % KEPT_MASKS, mask.slice()];
  sent[slot] = Buffer.from(copy.buffer);
  return { slot, mask: copy };
}

const jobs = {
  ready: () => undefined,

  /** Gives the milliseconds that it took. */
  async compile(_: JobContext, key: string, grammar: Grammar): Promise<number> {
    const start = performance.now();
    grammars.set(key, [await engine.compile(grammar), grammar]);
    return performance.now() - start;
  },

  /** Answers under way keep what they need of it. */
  forget(_: JobContext, key: string): void {
    grammars.get(key)?.[0].dispose();
    grammars.delete(key);
  },

  /** For each move, the next mask or the message of its failure. */
  async move(_: JobContext, moves: Move[]): Promise<(MaskReference | string | undefined)[]> {
    const results = [];
    for (const move of moves) {
      const result = await make(move).catch(messageOf);
      results.push(result instanceof Int32Array ? reference(result) : result);
    }
    return results;
  },
};

export type Jobs = typeof jobs;

serveJobs(jobs);
