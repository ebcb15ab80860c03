/** What the scheduler needs from whatever runs a model. The scheduler decides who uses which page and slot. */
import type { DeviceName } from "../../runtime/device/device.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";

/** One sequence's part of a step: a chunk of its prompt, or its newest token with any draft tokens. */
export interface Segment {
  readonly tokens: ArrayLike<number>;
  /** How many earlier tokens of the sequence its pages and its slot hold. At 0, the slot's contents are ignored. */
  readonly position: number;
  /** The sequence's pages of the KV cache, in order: enough for `position + tokens.length` tokens. */
  readonly pages: readonly number[];
  /** Where its recurrent state is. A model without one ignores this. */
  readonly slot: number;
  /** How many of the last tokens need logits. */
  readonly outputs: number;
  /** How many of the last tokens are draft tokens. A segment that has any is its step's only one. */
  readonly drafted?: number;
}

export type Place = Pick<Segment, "position" | "pages">;

/** A model that guesses several tokens in one pass, from what the executor's steps have left in a sequence's pages. */
export interface BlockDrafter {
  /** One more than the most tokens that it guesses. */
  readonly blockSize: number;
  /** The time of a guess, over that of a step with as many tokens. */
  readonly relativeCost: number;
  /** The `count` tokens after `token`, which no step has taken in yet. The pages must have room for them all. */
  guess(token: number, place: Place, count: number): Promise<number[]>;
}

export interface Executor {
  readonly device: DeviceName;
  /** The dtype that `model.dtype` reports. */
  readonly dtype: DType;
  readonly vocabularySize: number;
  readonly maxContext: number;
  /** The tokens in a page. */
  readonly pageSize: number;
  readonly pages: number;
  /** How many recurrent states there is room for. It is 0 for a model whose layers all attend. */
  readonly slots: number;
  /** The most tokens in a step, over all its segments. */
  readonly stepTokens: number;
  readonly drafter?: BlockDrafter;
  /**
   * Runs one forward pass, and gives the float32 logits `[outputs of all segments, vocabularySize]`, which the caller
   * disposes of. Steps must not overlap, and no copy may be made during one.
   */
  step(segments: readonly Segment[]): Promise<Tensor<"float32">>;
  /** Must follow a step with draft tokens. The sequence's slot then holds only the first `count` of the step's tokens. */
  accept(count: number): void;
  copyPage(from: number, to: number): void;
  copySlot(from: number, to: number): void;
  dispose(): void;
}

/** An executor that passes on to `inner` whatever it does not do itself. */
export const withChanges = (inner: Executor, changes: Partial<Executor>): Executor => ({
  ...inner,
  step: (segments) => inner.step(segments),
  accept: (count) => inner.accept(count),
  copyPage: (from, to) => inner.copyPage(from, to),
  copySlot: (from, to) => inner.copySlot(from, to),
  dispose: () => inner.dispose(),
  ...changes,
});
