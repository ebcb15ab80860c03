/** Launches the decode kernel, and passes on its tokens while it runs. */
import { setImmediate, setTimeout } from "node:timers/promises";
import { currentStreamDone } from "../cuda/wait.js";
import { mappedTensor } from "../tensor/memory.js";
import type { Tensor } from "../tensor/tensor.js";
import { carve, type DeviceMemory } from "./memory.js";
import type { Ops } from "./ops.js";
import type { Sampling } from "./options.js";
import { VERIFY_TOKENS } from "./speculation.js";

// What the mailbox may hold in place of a token. The others are Outcome in cuda/megakernel/megakernel.h.
const PENDING = -1;
export const NOT_FINITE = -3;
// Interrupt and kPausedFlag, from the same file.
const [ABORT, PAUSE] = [1, 2];
const PAUSED_FLAG = 1 << 30;

/** A launch reads at most this much, about a second's worth on the slowest GPU, so that others get their turn. */
const LAUNCH_BYTES = 250e9;
const MAX_STEPS = 256;
/** This close to either end of a launch, waiting for a timer would show in the speed. */
const EAGER_STEPS = 8;

export interface Launch {
  /** Of the first token to be fed. */
  readonly position: number;
  readonly sampling: Sampling;
  /** Gets each token or outcome, and must not throw. The last is a stop token or an outcome, if one comes. */
  readonly onResult: (token: number) => void;
}

export class Decoder {
  /** The most steps in a launch. */
  readonly maxSteps: number;
  readonly #mailbox: Int32Array;
  readonly #tensors: Tensor[];
  /** The DeltaNet state after each token of a verifying step but the last. */
  readonly #snapshots: Tensor[];

  constructor(
    private readonly ops: Ops,
    private readonly memory: DeviceMemory,
  ) {
    const { layout, device } = memory.plan;
    const { logits, seen, state, workspace, cache, scratch, weights, constants } = memory;
    const { tensor, buffer } = mappedTensor([1 + MAX_STEPS], "int32", device);
    const embedding = memory.own(memory.matrix(layout.embedding));
    this.#tensors = [
      memory.own(tensor),
      logits,
      seen,
      state,
      workspace,
      cache,
      scratch,
      weights,
      embedding,
      constants,
    ];
    this.#snapshots = Array.from({ length: state.numel > 0 ? VERIFY_TOKENS - 1 : 0 }, (_, index) =>
      memory.own(carve(workspace, 4 * index * state.numel, "float32", [state.numel])),
    );
    this.#mailbox = new Int32Array(buffer);
    this.maxSteps = Math.min(
      MAX_STEPS,
      Math.ceil(LAUNCH_BYTES / (weights.layout.bytes + cache.layout.bytes)),
    );
  }

  /** Makes the running launch end with its current step, which then gives no token. */
  interrupt(): void {
    Atomics.store(this.#mailbox, 0, ABORT);
  }

  /** Feeds `token`, and then each token that comes out. Ends after `steps`, or soon after `wantsPause` says so. */
  async run(launch: Launch, token: number, steps: number, wantsPause: () => boolean): Promise<void> {
    const mailbox = this.#mailbox;
    let asked = 0;
    await this.#launch(launch, [token], steps, (results) => {
      if (results > asked && wantsPause()) Atomics.compareExchange(mailbox, 0, 0, PAUSE);
      asked = results;
      return mailbox[0] === PAUSE || Math.min(results, steps - results) <= EAGER_STEPS;
    });
  }

  /** Feeds `token` and `draft` for as long as the results agree with the draft. Gives the number of results. */
  async verify(launch: Launch, token: number, draft: readonly number[]): Promise<number> {
    const steps = (1 + draft.length) / VERIFY_TOKENS;
    const results = await this.#launch(launch, [token, ...draft], steps, () => true);
    // The cache needs no such care: its rows past the accepted tokens are written again before they are read.
    const snapshot = this.#snapshots[(results - 1) % VERIFY_TOKENS];
    if (snapshot) this.memory.state.copyFrom(snapshot);
    return results;
  }

  /** `onCaughtUp` is called while the next result is awaited, and says whether it may well be the last. */
  async #launch(
    { position, sampling, onResult }: Launch,
    tokens: readonly number[],
    steps: number,
    onCaughtUp: (results: number) => boolean,
  ): Promise<number> {
    const mailbox = this.#mailbox;
    mailbox.fill(PENDING)[0] = 0;
    const { shapeJson } = this.memory.plan.layout;
    this.ops.llm_decode(
      ...this.#tensors,
      shapeJson,
      JSON.stringify(sampling),
      JSON.stringify(tokens),
      position,
      steps,
    );
    let failed = false;
    const done = currentStreamDone(this.memory.weights.layout.device);
    done.catch(() => (failed = true));

    for (let results = 0; ;) {
      const word = Atomics.load(mailbox, 1 + results);
      if (word === PENDING) {
        if (failed) await done;
        await (onCaughtUp(results) ? setImmediate() : setTimeout(1));
        continue;
      }
      results++;
      const paused = word >= PAUSED_FLAG;
      const result = paused ? word - PAUSED_FLAG : word;
      onResult(result);
      const isLast = tokens.length > 1 ? result !== tokens[results] : paused || results === steps;
      if (isLast || result < 0 || sampling.stopTokens.includes(result)) return results;
    }
  }
}
