/**
 * DFlash: a small model that guesses a whole block of tokens in one pass (arXiv 2602.06036).
 *
 * It never reads the earlier tokens itself. Its keys and values for them are made from the target's hidden states, in
 * each step of the target. They lie in pages with the same ids as the target's, so they are shared, copied and evicted
 * along with those. A block's own keys and values go after them, and the target's next step overwrites those.
 */
import { argmax, cat } from "../../ops/index.js";
import { keep } from "../../runtime/tensor/scope.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { cacheKeysAndValues } from "../executor/attention.js";
import type { Batch } from "../executor/batch.js";
import {
  withChanges,
  type BlockDrafter,
  type Executor,
  type Place,
  type Segment,
} from "../executor/executor.js";
import { GeneralExecutor } from "../executor/general.js";
import { Parameters } from "../executor/parameters.js";
import type { Attention } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import { ownPart, type DrafterSpec } from "./drafter-spec.js";

export class DFlash implements BlockDrafter {
  readonly blockSize: number;
  readonly relativeCost: number;

  constructor(
    private readonly spec: DrafterSpec,
    private readonly target: GeneralExecutor,
    private readonly own: GeneralExecutor,
  ) {
    this.blockSize = spec.blockSize;
    // The LM head counts as one layer.
    this.relativeCost = (spec.layers.length + 1) / (target.spec.layers.length + 1);
  }

  /** The logits of the `count` tokens after `token`, which is at `position`. */
  logits(token: number, { position, pages }: Place, count: number) {
    const tokens = [token, ...Array<number>(count).fill(this.spec.maskToken)];
    return this.own.step([{ tokens, position, pages, slot: 0, outputs: count }]);
  }

  async guess(token: number, place: Place, count: number): Promise<number[]> {
    using logits = await this.logits(token, place, count);
    return Array.from(await this.own.run(() => argmax(logits, -1).to("int32").toArray()));
  }

  /** A step of the target, which also gives the drafter its keys and values for the step's tokens. */
  async step(segments: readonly Segment[]): Promise<Tensor<"float32">> {
    const { taps } = this.spec;
    const last = Math.max(...taps);
    const states = new Map<number, Tensor>();
    const afterLayer = (layer: number, x: Tensor, batch: Batch) => {
      if (taps.includes(layer)) states.set(layer, keep(x.clone()));
      if (layer !== last) return;
      const tapped = taps.map((tap) => states.get(tap)!);
      this.#addContext(cat(tapped, 1), batch);
    };
    try {
      return await this.target.step(segments, { afterLayer });
    } finally {
      for (const state of states.values()) state.dispose();
    }
  }

  #addContext(tapped: Tensor, batch: Batch): void {
    const { layers, join, joinNorm } = this.spec;
    const { weights, memory, dtype } = this.own;
    const context = weights.norm(weights.project(tapped.to(dtype), join), joinNorm).to(dtype);
    for (const [index, { mixer }] of layers.entries())
      cacheKeysAndValues(mixer.body as Attention, weights, memory[index]!, batch, context);
  }
}

/** Gives the target's executor with a drafter beside it, which takes over the target if this succeeds. */
export async function withDrafter(
  target: GeneralExecutor,
  spec: DrafterSpec,
  source: WeightSource,
  onLoad: OnLoad,
): Promise<Executor> {
  const weights = await Parameters.load(ownPart(spec), source, target.weights.placement, onLoad);
  try {
    weights.borrow(target.weights, [spec.embedding, spec.head]);
    const own = new GeneralExecutor(spec, weights, { ...target, slots: 0 }, target.stream);
    const drafter = new DFlash(spec, target, own);
    return withChanges(target, {
      drafter,
      step: (segments) => drafter.step(segments),
      copyPage: (from, to) => [target, own].forEach((executor) => executor.copyPage(from, to)),
      dispose: () => [target, own].forEach((executor) => executor.dispose()),
    });
  } catch (error) {
    weights.dispose();
    throw error;
  }
}
