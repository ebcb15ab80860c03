/** Takes rejected draft tokens back out of a recurrent state. A KV cache needs nothing, since later steps overwrite them. */
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { DeltaNet } from "../spec/spec.js";
import type { Batch } from "./batch.js";
import { recur } from "./delta-net.js";
import type { Model } from "./forward.js";
import { sharedInputProjections } from "./joined.js";

/**
 * Keeps one copy of the state, and each token's inputs to the recurrence. Running the accepted tokens again from there
 * reads no matrix of weights, and gives the very state that a step with only those would have left. Its memory is
 * fixed, so graphs can replay both the step and the rerun.
 */
export class Rollback implements Disposable {
  readonly #before: Tensor;
  readonly #layers = new Map<DeltaNet, { state: readonly Tensor[]; inputs: Tensor[] }>();

  /** `states` is `[DeltaNet layers, slots, size]`. It serves steps of up to `rows` rows. */
  constructor(
    private readonly model: Model,
    private readonly states: Tensor,
    readonly rows: number,
  ) {
    this.#before = Tensor.empty(states.select(1, 0).shape, { device: states.device });
    for (const [index, { mixer }] of model.spec.layers.entries()) {
      if (mixer.body.kind !== "delta") continue;
      const inputs = model.weights.roomFor(rows, sharedInputProjections(mixer.body));
      this.#layers.set(mixer.body, { state: model.memory[index]!, inputs });
    }
    this.#owned.forEach(keep);
  }

  /** Where a step with draft tokens must leave a layer's input projections. */
  readonly inputsOf = (block: DeltaNet): Tensor[] => this.#layers.get(block)!.inputs;

  save(slot: number): void {
    this.#before.copyFrom(this.states.select(1, slot));
  }

  restore(slot: number): void {
    this.states.select(1, slot).copyFrom(this.#before);
  }

  /** Takes the first tokens of the last step into the state again. `batch` has only those. */
  rerun(batch: Batch): void {
    const { weights } = this.model;
    for (const [block, { state, inputs }] of this.#layers) {
      scope(() => {
        const projected = weights.split(inputs, batch.sizes.rows, sharedInputProjections(block));
        recur(block, weights, state, batch, projected);
      });
    }
  }

  [Symbol.dispose](): void {
    for (const tensor of this.#owned) tensor.dispose();
  }

  get #owned(): Tensor[] {
    return [this.#before, ...[...this.#layers.values()].flatMap(({ inputs }) => inputs)];
  }
}
