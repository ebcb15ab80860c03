// An Executor whose logits a test scripts. It keeps token ids where a model would keep keys, values and recurrent
// states, and rebuilds each sequence from them, so a wrong page or slot shows as a wrong answer or an error.
import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import type { Segment } from "../../lib/llm/executor/executor.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import { Tensor } from "../../lib/runtime/tensor/tensor.js";
import { END, START } from "./models.js";
import { withSolo } from "./stand-in-solo.js";

/**
 * Gives what follows `tokens`: all the logits, or token ids from the likeliest down. Those get the logits 30, 25, 20
 * and so on, and all other tokens 0.
 */
export type Script = (tokens: number[]) => number | number[] | Float32Array;

export const bytes = (text: string) => [...Buffer.from(text)];

/** Answers in a chat with `reply(prompt)` and an end token. The prompt is all up to the last "assistant\n". */
export function replying(reply: string | number[] | ((prompt: number[]) => string | number[])): Script {
  return (tokens) => {
    const start = tokens.indexOf(10, tokens.lastIndexOf(START)) + 1;
    const given = typeof reply === "function" ? reply(tokens.slice(0, start)) : reply;
    return (typeof given === "string" ? bytes(given) : given)[tokens.length - start] ?? END;
  };
}

/** Logits that depend on every token so far. After a token that came before, they favour what followed it then. */
export function hashed(tokens: number[]) {
  let state = tokens.reduce((hash, id) => Math.imul(hash ^ (hash >>> 15) ^ id, 0x9e3779b1) + 1, 1);
  const logits = new Float32Array(300);
  for (let id = 0; id < 256; id++)
    logits[id] = ((state = (Math.imul(state, 1_664_525) + 1_013_904_223) | 0) >>> 8) / 2 ** 21;
  const earlier = tokens.lastIndexOf(tokens.at(-1), -2);
  if (earlier >= 0) logits[tokens[earlier + 1]] += 7;
  return logits;
}

/** A constraint that allows the tokens `allows(accepted)`, and notes what happens to it. */
export function constraintOf(allows: (accepted: number[]) => number[] | Promise<number[]>) {
  const maskOf = (ids: number[]) => {
    const mask = new Int32Array(10);
    for (const id of ids) mask[id >> 5] |= 1 << id;
    return mask;
  };
  return {
    accepted: [] as number[],
    disposals: 0,
    allowed() {
      assert.equal(this.disposals, 0);
      const ids = allows(this.accepted);
      return ids instanceof Promise ? ids.then(maskOf) : maskOf(ids);
    },
    accept(id: number) {
      assert.equal(this.disposals, 0);
      this.accepted.push(id);
    },
    dispose() {
      this.disposals++;
    },
  };
}

export class ScriptedExecutor {
  device = "cpu";
  dtype = "float32";
  vocabularySize = 300;
  maxContext = 1000;
  pageSize = 16;
  /** By default, enough for four whole contexts. */
  pages: number;
  /** Above 0, it plays a model with a recurrent state. */
  slots = 0;
  stepTokens = 256;
  /** Runs before each step, and may wait or throw. */
  beforeStep: (segments: readonly Segment[]) => unknown = () => undefined;
  /** How many steps have run, and how many tokens they had. */
  steps = 0;
  computedTokens = 0;
  isDisposed = false;
  /** If set, it has a block drafter, which guesses by this script from what the pages hold. */
  guessing: ((tokens: number[]) => number) | undefined;
  drafter;
  /** If set, it takes tokens from `chosen`, so that the scheduler runs steps ahead as on a GPU. */
  runsAhead = false;
  chosen;
  stream;
  #cache: Int32Array;
  #states: number[][] = [];
  #isStepping = false;
  #last: Segment;

  constructor(
    public script: Script,
    settings: Partial<ScriptedExecutor> = {},
  ) {
    Object.assign(this, settings);
    this.pages ??= 4 * Math.ceil(this.maxContext / this.pageSize);
    this.#cache = new Int32Array(this.pages * this.pageSize).fill(-1);
    if (this.runsAhead) {
      this.chosen = Tensor.zeros([this.stepTokens], { dtype: "int32", device: "cpu" });
      this.stream = { run: (work) => work(), synchronize: () => setImmediate() };
    }
    if (this.guessing) this.drafter = { blockSize: 16, relativeCost: 0.2, guess: this.#guess.bind(this) };
  }

  /** As a real drafter does, it leaves its block in the pages. */
  async #guess(token: number, place: Segment, count: number) {
    this.#checkIdle();
    const tokens = [
      ...Array.from({ length: place.position }, (_, at) => this.#cache[this.#place(place, at)]),
      token,
    ];
    assert(tokens.length + count <= this.maxContext && !tokens.includes(-1));
    for (let at = 0; at <= count; at++) this.#cache[this.#place(place, place.position + at)] = -1;
    for (let at = 0; at < count; at++) tokens.push(this.guessing(tokens));
    return tokens.slice(-count);
  }

  async step(segments: readonly Segment[]) {
    this.#checkIdle();
    this.#isStepping = true;
    try {
      await this.beforeStep(segments);
      const count = segments.reduce((sum, { tokens }) => sum + tokens.length, 0);
      assert(count <= this.stepTokens && segments.every(({ tokens }) => tokens.length > 0));
      this.steps++;
      this.#last = segments[0];
      assert(segments.length === 1 || !segments.some(({ drafted }) => drafted));
      this.computedTokens += count;
      const chosen = await this.chosen?.toArray();
      // All write before any reads, so two writers of one page show.
      for (const segment of segments)
        Array.from(
          segment.tokens,
          (id, i) => (this.#cache[this.#place(segment, segment.position + i)] = id < 0 ? chosen[~id] : id),
        );
      const rows = segments.flatMap((segment) => this.#run(segment));
      const logits = new Float32Array(rows.length * this.vocabularySize);
      rows.forEach((row, index) => {
        const at = index * this.vocabularySize;
        if (row instanceof Float32Array) logits.set(row, at);
        else [row].flat().forEach((id, rank) => (logits[at + id] = 30 - 5 * rank));
      });
      return Tensor.from(logits, { shape: [rows.length, this.vocabularySize], device: "cpu" });
    } finally {
      this.#isStepping = false;
    }
  }

  accept(count: number) {
    this.#checkIdle();
    const { slot, position, drafted } = this.#last;
    assert(drafted > 0 && count >= 1 && count <= drafted + 1);
    this.#states[slot] &&= this.#states[slot].slice(0, position + count);
  }

  copyPage(from: number, to: number) {
    this.#checkIdle();
    this.#cache.copyWithin(to * this.pageSize, from * this.pageSize, (from + 1) * this.pageSize);
  }

  copySlot(from: number, to: number) {
    this.#checkIdle();
    assert(from < this.slots && to < this.slots);
    this.#states[to] = this.#states[from];
  }

  dispose() {
    this.#checkIdle();
    this.isDisposed = true;
  }

  #run(segment: Segment) {
    const { position, slot, outputs } = segment;
    const length = position + segment.tokens.length;
    assert(length <= this.maxContext && outputs <= segment.tokens.length);
    const tokens: number[] = [];
    for (let at = 0; at < length; at++) tokens.push(this.#cache[this.#place(segment, at)]);
    if (this.slots > 0) {
      assert(slot < this.slots);
      if (position > 0) assert.equal(this.#states[slot]?.join(), tokens.slice(0, position).join());
      this.#states[slot] = tokens;
    }
    return Array.from({ length: outputs }, (_, row) =>
      this.script(tokens.slice(0, length - outputs + 1 + row)),
    );
  }

  #place({ pages }: Segment, position: number) {
    const page = pages[Math.floor(position / this.pageSize)];
    assert(page < this.pages);
    return page * this.pageSize + (position % this.pageSize);
  }

  #checkIdle() {
    assert(!this.#isStepping && !this.isDisposed);
  }
}

/** A runner over a script. Take `tokenizer` from `writeTokenizer`. `solo` adds a megakernel. Other settings go to the executor. */
export function scripted(
  script: Script,
  { tokenizer = undefined, sequences = 4, defaults = undefined, solo = undefined, ...settings } = {},
) {
  const executor = new ScriptedExecutor(script, settings);
  return {
    executor,
    runner: Runner.ofExecutor(solo ? withSolo(executor, solo) : executor, tokenizer, {
      stopTokens: [END],
      defaults,
      sequences,
    }),
  };
}
