/** Takes rejected draft tokens back out of a recurrent state. A KV cache needs nothing, since later steps overwrite them. */
import { keep } from "../../runtime/tensor/scope.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { DeltaNet } from "../spec/spec.js";
import { Batch } from "./batch.js";
import { recur } from "./delta-net.js";
import type { Segment } from "./executor.js";
import type { Parameters } from "./parameters.js";

interface Saved {
  readonly block: DeltaNet;
  readonly state: readonly Tensor[];
  /** The sequence's slot of `state`, as it was before the step. */
  readonly before: readonly Tensor[];
  readonly inputs: readonly Tensor[];
}

/**
 * Keeps one copy of the state, and each token's inputs to the recurrence. Running the accepted tokens again from there
 * reads no matrix of weights, and gives the very state that a step with only those would have left.
 */
export class Rollback {
  readonly #layers: Saved[] = [];

  /** `segment` is the step's only one. */
  constructor(private readonly segment: Segment) {}

  save(block: DeltaNet, state: readonly Tensor[], inputs: readonly Tensor[]): void {
    const before = state.map((tensor) => keep(tensor.select(0, this.segment.slot).clone()));
    this.#layers.push({ block, state, before, inputs: inputs.map(keep) });
  }

  /** Leaves the state as it was after the first `count` tokens. */
  rewind(weights: Parameters, count: number): void {
    if (count === this.segment.tokens.length) return;
    const tokens = Array.from(this.segment.tokens).slice(0, count);
    using batch = Batch.of([{ ...this.segment, tokens }], weights.placement.device);
    for (const { block, state, before, inputs } of this.#layers) {
      state.forEach((tensor, index) => tensor.select(0, this.segment.slot).copyFrom(before[index]!));
      recur(
        block,
        weights,
        state,
        batch,
        inputs.map((rows) => rows.slice(0, 0, count)),
      );
    }
  }

  dispose(): void {
    for (const { before, inputs } of this.#layers)
      for (const tensor of [...before, ...inputs]) tensor.dispose();
  }
}
