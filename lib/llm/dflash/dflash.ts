/**
 * DFlash: a small model that guesses a whole block of tokens in one pass (arXiv 2602.06036).
 *
 * It never reads the earlier tokens itself. Its keys and values for them are made from the target's hidden states, in
 * each step of the target. They lie in pages with the same ids as the target's, so they are shared, copied and evicted
 * along with those. A block's own keys and values go after them, and the target's next step overwrites those.
 */
import { argmax, cat } from "../../ops/index.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { cacheKeysAndValues } from "../executor/attention.js";
import { Batch } from "../executor/batch.js";
import { workspaceFor } from "../executor/capacity.js";
import {
  withChanges,
  type BlockDrafter,
  type Executor,
  type Place,
  type Segment,
} from "../executor/executor.js";
import { GeneralExecutor } from "../executor/general.js";
import { loadParameters } from "../executor/load-parameters.js";
import { parametersOf, type Attention } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import { ownPart, type DrafterSpec } from "./drafter-spec.js";

/**
 * The size of the matrices that a token passes through, which a step's time follows. A count of layers would not do:
 * a small model's LM head outweighs many layers, and a drafter is not quantised along with its target.
 */
function bytesPerToken({ spec, weights }: GeneralExecutor): number {
  const used = spec.layers.map(({ mixer, feedForward: { body } }) => [
    mixer,
    body.kind === "mixture" ? { ...body, experts: body.experts.slice(0, body.active) } : body,
  ]);
  return [...parametersOf([used, spec.head])]
    .filter(({ role }) => role === "matrix")
    .map((parameter) => weights.matrix(parameter))
    .reduce((sum, matrix) => sum + (matrix instanceof Tensor ? matrix : matrix.bytes).layout.bytes, 0);
}

export class DFlash implements BlockDrafter {
  readonly blockSize: number;
  readonly relativeCost: number;
  readonly taps: readonly number[];

  constructor(
    private readonly spec: DrafterSpec,
    private readonly target: GeneralExecutor,
    private readonly own: GeneralExecutor,
  ) {
    this.blockSize = spec.blockSize;
    this.taps = spec.taps;
    this.relativeCost = bytesPerToken(own) / bytesPerToken(target);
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
  step(segments: readonly Segment[]): Promise<Tensor<"float32">> {
    return this.target.step(segments, { afterLayer: (...state) => this.#tap(...state) });
  }

  follow(results: ReadonlyMap<number, Tensor>, place: Place): void {
    using batch = Batch.of([{ ...place, tokens: [0], slot: 0, outputs: 0 }], this.own.device);
    const tapped = this.taps.map((layer) => results.get(layer)!);
    this.#addContext(cat(tapped, 1).to(this.own.dtype), batch);
  }

  /** Collects the hidden states that the drafter reads, side by side. */
  #tap(layer: number, x: Tensor, batch: Batch): void {
    const { taps } = this.spec;
    if (!taps.includes(layer)) return;
    const [rows, hidden] = x.shape as [number, number];
    const { dtype, device } = this.own;
    const tapped = batch.once(this, () => Tensor.empty([rows, taps.length, hidden], { dtype, device }));
    taps.forEach((tap, index) => tap === layer && tapped.select(1, index).copyFrom(x));
    if (layer === Math.max(...taps)) this.#addContext(tapped.reshape([rows, -1]), batch);
  }

  #addContext(tapped: Tensor, batch: Batch): void {
    const { layers, join, joinNorm } = this.spec;
    const { weights, memory } = this.own;
    const context = weights.norm(weights.project(tapped, join), joinNorm);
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
  const weights = await loadParameters(ownPart(spec), source, target.weights.placement, onLoad);
  try {
    weights.borrow(target.weights, [spec.embedding, spec.head]);
    const { pages, stream } = target;
    const capacity = { sequences: 1, pages, slots: 0, stepTokens: spec.blockSize };
    const workspaceBytes = workspaceFor(spec, weights.placement, capacity);
    const own = new GeneralExecutor(spec, weights, { ...capacity, workspaceBytes }, stream);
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
