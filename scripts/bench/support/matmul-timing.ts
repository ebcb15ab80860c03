/** Times `linear` as `peers/matmul.py` times PyTorch's: calls replayed in a graph, on rotating weights. */
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { captureGraph, Event, scope, Tensor } from "node-kernels";
import { linear, type LinearOptions } from "node-kernels/ops";
import { median } from "../harness.js";
import type { LayerShape } from "./matmul-shapes.js";

export interface Job {
  shape: LayerShape;
  dtype?: "bfloat16" | "float32";
  /** With a bias, and then GELU. */
  gelu?: boolean;
}

export const operationsOf = ([rows, outputs, inputs]: LayerShape): number => 2 * rows * outputs * inputs;

/**
 * Each call has weights of its own, to keep them out of L2. Large products soon reach the
 * power limit, and the clock then depends on what ran before. So a graph is short, and follows a rest.
 */
export function methodFor({ shape, dtype = "bfloat16", gelu = false }: Job) {
  const work = operationsOf(shape) * (dtype === "float32" ? 15 : 1);
  const calls = Math.max(2, Math.min(20, Math.floor(1e12 / work)));
  return { shape, dtype, gelu, calls, replays: 3, restMs: Math.floor((calls * work) / 1e11) };
}

/** Random tensors for a job. Make it in a scope. */
export class Layer {
  readonly #method: ReturnType<typeof methodFor>;
  readonly #x: Tensor;
  readonly #weights: Tensor[];
  readonly #options: LinearOptions;

  constructor(job: Job) {
    const { shape, dtype, gelu, calls } = (this.#method = methodFor(job));
    const [rows, outputs, inputs] = shape;
    this.#x = Tensor.randn([rows, inputs], { dtype });
    this.#weights = Array.from({ length: calls }, () => Tensor.randn([outputs, inputs], { dtype }));
    this.#options = gelu ? { bias: Tensor.randn([outputs], { dtype }), activation: "gelu" } : {};
  }

  /** Compares the last corner of the result with the CPU's. */
  async check(path?: LinearOptions["path"]): Promise<void> {
    const last = (tensor: Tensor, dim = 0) => tensor.slice(dim, Math.max(0, tensor.shape[dim]! - 16));
    const [x, weight, { bias, activation }] = [this.#x, this.#weights[0]!, this.#options];
    using out = linear(x, weight, { ...this.#options, path });
    const exact = linear(last(x).to("cpu"), last(weight).to("cpu"), {
      bias: bias && last(bias).to("cpu"),
      activation,
    });
    const [ours, theirs] = (await Promise.all([
      last(last(out), 1).toArray(),
      exact.toArray(),
    ])) as Float32Array[];
    const error = Math.hypot(...ours!.map((value, i) => value - theirs![i]!)) / Math.hypot(...theirs!);
    assert(error < 0.01, `The result is off by ${error} of its norm.`);
  }

  /** Microseconds a call through the public API, with the output allocated. */
  async time(path?: LinearOptions["path"]): Promise<number> {
    const { calls, replays, restMs } = this.#method;
    using graph = captureGraph(() => {
      for (const weight of this.#weights) linear(this.#x, weight, { ...this.#options, path }).dispose();
    });
    if (restMs > 0) await sleep(restMs);
    const events = Array.from({ length: replays + 1 }, () => new Event());
    for (const event of events) {
      graph.replay();
      event.record();
    }
    const times = await Promise.all(events.slice(1).map((event, i) => events[i]!.elapsed(event)));
    return (median(times) * 1000) / calls;
  }
}

export const timeLayer = (job: Job, path?: LinearOptions["path"]): Promise<number> =>
  scope(async () => {
    const layer = new Layer(job);
    await layer.check(path);
    return layer.time(path);
  });
