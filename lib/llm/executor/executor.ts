/** What the scheduler needs from whatever runs a model. The scheduler decides who uses which page and slot. */
import type { DeviceName } from "../../runtime/device/device.js";
import type { Stream } from "../../runtime/device/stream.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Sampling } from "../sampling/options.js";

/** One sequence's part of a step: a chunk of its prompt, or its newest token with any draft tokens. */
export interface Segment {
  /** Token ids. A segment's only token may be negative: `~row` stands for `Executor.chosen[row]`, on the device. */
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
  /** The token after these, where the prompt has one. An MTP head needs it to take in the segment's last token. */
  readonly next?: number;
}

export type Place = Pick<Segment, "position" | "pages">;

/** A model that guesses several tokens in one pass, from what the executor's steps have left in a sequence's pages. */
export interface BlockDrafter {
  /** One more than the most tokens that it guesses. */
  readonly blockSize: number;
  /** The time of a guess, over that of a step with as many tokens. */
  readonly relativeCost: number;
  /** The layers whose results it reads. */
  readonly taps: readonly number[];
  /** Takes in the token of a `Solo.step`, from those layers' results: float32 `[1, hidden]`. It is called on the stream. */
  follow(results: ReadonlyMap<number, Tensor>, place: Place): void;
  /** The `count` tokens after `token`, which no step has taken in yet. The pages must have room for them all. */
  guess(token: number, place: Place, count: number): Promise<number[]>;
}

/** One launch of the megakernel. */
export interface Launch {
  /** The sequence's newest token, which no step has taken in yet, and its position. */
  readonly token: number;
  readonly position: number;
  /** The sequence's pages: enough for every token that the launch may take in. */
  readonly pages: readonly number[];
  /**
   * Receives each token while the kernel runs, or `MEGAKERNEL.aborted` or `.notFinite`, and must not throw. Each call
   * means that the pages and the slot hold one more token. A stop token or a negative result ends the launch.
   */
  readonly onResult: (result: number) => void;
}

/**
 * A stretch of one sequence on the megakernel. It lasts until the executor's next step or copy, or the next `begin`.
 * Launches do not overlap, and each goes on from the last result of the one before.
 */
export interface Stint {
  /** Generates `steps` tokens. It ends sooner once `wantsPause` returns true, or the program has other GPU work. */
  decode(launch: Launch, steps: number, wantsPause: () => boolean): Promise<void>;
  /** Generates tokens up to the first that differs from `draft`. With `launch.token`, the draft fills whole passes. */
  verify(launch: Launch, draft: readonly number[]): Promise<void>;
  /** Makes the running launch end with its current step, whose result is then `MEGAKERNEL.aborted`. */
  interrupt(): void;
  /**
   * Drafts with the MTP head, if `Solo.predicts`. It follows a launch of this stint, and `tokens` is the whole sequence.
   * The pages have room for the guesses. `cost` is the time that it took, in decode steps.
   */
  predict?(tokens: readonly number[], pages: readonly number[]): Promise<{ guesses: number[]; cost: number }>;
}

/** The megakernel, which decodes a lone sequence in place on the executor's weights, pages and slots, and its stream. */
export interface Solo {
  /** The most steps of a launch, or passes of one that verifies. */
  readonly maxSteps: number;
  /** Whether this GPU can run `Stint.verify`, and whether the model has an MTP head too. */
  readonly verifies: boolean;
  readonly predicts: boolean;
  /** Whether a lone prompt's last token is worth a step of its own here. It then rounds alike, cached or not. */
  readonly endsPrompts: boolean;
  /** `tokens` is the sequence so far, which a repetition penalty needs. The pages and the slot hold all but its last. */
  begin(tokens: readonly number[], slot: number, sampling: Sampling): Stint;
  /**
   * A quicker `Executor.step` for one segment with one token, which may be negative, and one output. It serves what
   * the kernel cannot sample by itself, such as masks and logprobs, and a model with a `BlockDrafter`, which
   * gets no stints. It enqueues the launch and waits for nothing.
   */
  step(segment: Segment): Tensor<"float32">;
}

export interface Executor {
  readonly device: DeviceName;
  /** Where all its work on a GPU is enqueued. The scheduler samples on it too. */
  readonly stream?: Stream;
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
  readonly solo?: Solo;
  /**
   * `[stepTokens]` ids, where the scheduler's sampler leaves its tokens for the next step. If the executor has this, the
   * scheduler enqueues each step before it reads the tokens of the last.
   */
  readonly chosen?: Tensor<"int32">;
  /**
   * Enqueues one forward pass, and gives the float32 logits `[outputs of all segments, vocabularySize]`. The caller may
   * overwrite them, and disposes of them before the next step, so they may be a view of a buffer that every step uses.
   * Nothing else is called until the promise settles, but the device may then still be running this step and the last.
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
