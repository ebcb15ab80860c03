/**
 * CUDA graphs of whole steps. A short step launches some hundred kernels of a few microseconds each, faster than
 * JavaScript can enqueue them. So its sizes are rounded up to a bucket, and each bucket's pass is captured once.
 */
import { captureGraph, type Graph } from "../../runtime/tensor/graph.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Workspace } from "../../runtime/tensor/workspace.js";
import type { Sizes } from "./metadata.js";

/** A longer step keeps the GPU busy for longer than it takes to enqueue. */
export const MOST_GRAPH_ROWS = 1024;
/** The least recently used go first. */
const MOST_GRAPHS = 64;
/** The GPU cannot start on a pass while it is being captured, so a bucket that is seen once does without. */
const EAGER_RUNS = 1;

const powerOfTwo = (least: number) => (least <= 1 ? least : 2 ** Math.ceil(Math.log2(least)));

/** The logits of a batch, or of a block of draft tokens. */
export const mostGraphOutputs = (sequences: number): number => Math.max(16, powerOfTwo(sequences));

/** Up to 64 rows cost the same as the next multiple of 8, as a step is then bound by reading the weights. */
function rowBucket(rows: number): number {
  const step = rows <= 8 ? powerOfTwo(rows) : rows <= 64 ? 8 : 16;
  return Math.ceil(rows / step) * step;
}

/** The sizes that a step is padded to, or undefined if it is too large for a graph. */
export function bucketOf(sizes: Sizes, limits: Sizes): Sizes | undefined {
  if (sizes.rows > MOST_GRAPH_ROWS || sizes.outputs > limits.outputs) return undefined;
  const rows = rowBucket(sizes.rows);
  const pages = Math.min(limits.pages, Math.max(16, 4 ** Math.ceil(Math.log2(sizes.pages) / 2)));
  if (sizes.longest === 1 && sizes.outputs === sizes.rows)
    return { rows, sequences: rows, outputs: rows, longest: 1, pages };
  const sequences = powerOfTwo(sizes.sequences);
  const outputs = sizes.outputs && Math.max(sequences, powerOfTwo(sizes.outputs));
  return { rows, sequences, outputs, longest: rows, pages };
}

interface Captured {
  readonly graph: Graph<Tensor>;
  /** Of the workspace. */
  readonly bytes: number;
}

export class Graphs implements Disposable {
  /** Each bucket's graph, or how often it has run without one. */
  readonly #buckets = new Map<string, Captured | number>();

  constructor(private readonly workspace: Workspace) {}

  /**
   * Enqueues `pass` or a replay of it, which gives the same bits. All passes with one `key` must launch the same
   * kernels on the same memory. The caller disposes of the result, which the next pass overwrites.
   */
  run(key: string, pass: () => Tensor): Tensor {
    let entry = this.#buckets.get(key) ?? 0;
    if (entry === EAGER_RUNS) entry = this.#capture(pass);
    this.#buckets.delete(key);
    this.#buckets.set(key, typeof entry === "number" ? entry + 1 : entry);
    if (this.#buckets.size > MOST_GRAPHS) this.#drop(this.#buckets.keys().next().value!);
    if (typeof entry === "number") return this.workspace.run(pass).result;
    this.workspace.touch(entry.bytes);
    return entry.graph.replay().slice(0);
  }

  [Symbol.dispose](): void {
    for (const key of this.#buckets.keys()) this.#drop(key);
  }

  #capture(pass: () => Tensor): Captured {
    const { device } = this.workspace.memory;
    const { result: graph, bytes } = this.workspace.run(() => captureGraph(pass, { device }));
    return { graph, bytes };
  }

  #drop(key: string): void {
    const entry = this.#buckets.get(key);
    if (typeof entry === "object") for (const owned of [entry.graph, entry.graph.result]) owned.dispose();
    this.#buckets.delete(key);
  }
}
