/** Launches the decode kernel, and passes on its tokens while it runs. */
import { setImmediate, setTimeout } from "node:timers/promises";
import { currentStreamDone } from "../cuda/wait.js";
import { mappedTensor } from "../tensor/memory.js";
import type { Tensor } from "../tensor/tensor.js";
import type { DeviceMemory } from "./memory.js";
import type { Ops } from "./ops.js";
import type { Sampling } from "./options.js";

// What the mailbox may hold in place of a token. The others are Outcome in cuda/megakernel/megakernel.h.
const PENDING = -1;
export const NOT_FINITE = -3;

/** A launch reads at most this much, about a second's worth on the slowest GPU, so that others get their turn. */
const LAUNCH_BYTES = 250e9;
const MAX_STEPS = 256;
/** This close to either end of a launch, waiting for a timer would show in the speed. */
const EAGER_STEPS = 3;

export class Decoder {
  /** The most steps in a launch. */
  readonly maxSteps: number;
  readonly #mailbox: Int32Array;
  readonly #tensors: Tensor[];

  constructor(
    private readonly ops: Ops,
    private readonly memory: DeviceMemory,
  ) {
    const { layout, device } = memory.plan;
    const { logits, seen, state, cache, scratch, weights, constants } = memory;
    const { tensor, buffer } = mappedTensor([1 + MAX_STEPS], "int32", device);
    const embedding = memory.own(memory.matrix(layout.embedding));
    this.#tensors = [memory.own(tensor), logits, seen, state, cache, scratch, weights, embedding, constants];
    this.#mailbox = new Int32Array(buffer);
    this.maxSteps = Math.min(
      MAX_STEPS,
      Math.ceil(LAUNCH_BYTES / (weights.layout.bytes + cache.layout.bytes)),
    );
  }

  /** Makes the running launch end with its current step, which then gives no token. */
  interrupt(): void {
    Atomics.store(this.#mailbox, 0, 1);
  }

  /**
   * Feeds `token` at `position`, and then each token that comes out. `onStep` gets every step's token or outcome,
   * and must not throw. Ends after `steps`, a stop token or an outcome.
   */
  async run(
    token: number,
    position: number,
    steps: number,
    sampling: Sampling,
    onStep: (token: number) => void,
  ): Promise<void> {
    const mailbox = this.#mailbox;
    mailbox.fill(PENDING)[0] = 0;
    const { shapeJson } = this.memory.plan.layout;
    this.ops.llm_decode(...this.#tensors, shapeJson, JSON.stringify(sampling), token, position, steps);
    let failed = false;
    const done = currentStreamDone(this.memory.weights.layout.device);
    done.catch(() => (failed = true));

    for (let step = 0; step < steps;) {
      const result = Atomics.load(mailbox, 1 + step);
      if (result === PENDING) {
        if (failed) return done;
        await (step === 0 || steps - step <= EAGER_STEPS ? setImmediate() : setTimeout(1));
        continue;
      }
      step++;
      onStep(result);
      if (result < 0 || sampling.stopTokens.includes(result)) return;
    }
  }
}
