/** Launches the decode kernel, and passes on its tokens while it runs. */
import { setImmediate, setTimeout } from "node:timers/promises";
import { Mailbox } from "../../runtime/tensor/mailbox.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { canScreen, prepareCompactHead } from "./compact-head.js";
import { MAX_RESULTS, viewOf, type DeviceMemory } from "./memory.js";
import type { Ops } from "../../ops/megakernel.js";
import type { Sampling } from "../sampling/options.js";

/** What a word of the mailbox holds until the kernel writes a step's result to it. */
const PENDING = -1;

/** The most memory traffic of one launch: about a second on the slowest GPU, so that other work gets its turn. */
const LAUNCH_BYTES = 250e9;
/** Within this many steps of a launch's start or end, results are polled without a timer, whose delay would show. */
const EAGER_STEPS = 8;
/** Even there, a slow step is awaited with timers until this long before it can end. Two timers may be late. */
const TIMER_MARGIN_MS = 2.5;

export interface Launch {
  /** The position in the sequence of the launch's first input token. */
  readonly position: number;
  readonly sampling: Sampling;
  /** Whether every logit is wanted, and not just the token. */
  readonly keepsLogits?: boolean;
  /** Receives each token, or a negative outcome, and must not throw. A stop token or an outcome ends the launch. */
  readonly onResult: (token: number) => void;
}

/** The buffers that differ between the main model and its MTP head. */
interface Network {
  readonly weights: Tensor;
  readonly constants: Tensor;
  readonly cache: Tensor;
  readonly hidden: Tensor | undefined;
}

export class Decoder {
  /** The most steps in a launch. */
  readonly maxSteps: number;
  readonly #mailbox: Mailbox;
  readonly #head: Tensor;
  readonly #embedding: Tensor;
  readonly #model: Network;
  readonly #predictor: Network | undefined;
  #lastResults = 0;
  /** The quickest that a step of the model has been; zero before the first launch. */
  #shortestStepMs = 0;
  /** Whether the last launch ran the MTP head. */
  hasPredicted = false;

  constructor(
    private readonly ops: Ops,
    private readonly memory: DeviceMemory,
  ) {
    const { layout } = memory.plan;
    const { cache, weights, constants, hidden } = memory;
    const { predictor } = layout;
    this.#mailbox = memory.own(new Mailbox(1 + MAX_RESULTS, memory.stream));
    this.#head = memory.own(memory.matrix(layout.head));
    this.#embedding = memory.own(memory.matrix(layout.embedding));
    this.#model = { weights, constants, cache, hidden: predictor && hidden };
    this.#predictor = predictor && {
      weights: memory.own(weights.slice(0, predictor.token.matrix.offset)),
      constants: memory.own(constants.slice(0, predictor.frequencies.offset)),
      cache: memory.own(viewOf(cache, predictor.layer.memory)),
      hidden,
    };
    this.maxSteps = Math.min(
      MAX_RESULTS,
      Math.ceil(LAUNCH_BYTES / (weights.layout.bytes + cache.layout.bytes)),
    );
  }

  /** Makes the running launch end with its current step, which then gives no token. */
  interrupt(): void {
    this.#mailbox.request(MEGAKERNEL.abort, { replace: true });
  }

  /**
   * Decodes autoregressively from `token`. Ends after `steps`, or soon after `wantsPause` returns true or the program
   * has other work for the GPU.
   */
  async run(launch: Launch, token: number, steps: number, wantsPause: () => boolean): Promise<void> {
    const mailbox = this.#mailbox;
    let asked = 0;
    this.#enqueueModel(launch, [token], steps);
    mailbox.yieldToOthers(MEGAKERNEL.pause);
    this.#lastResults = await this.#receive(launch, [token], steps, (results) => {
      if (results > asked && wantsPause()) mailbox.request(MEGAKERNEL.pause);
      asked = results;
      return mailbox.read(0) === MEGAKERNEL.pause || Math.min(results, steps - results) <= EAGER_STEPS;
    });
  }

  /** Verifies `draft` after `token`, up to the first rejected draft token. Returns how many tokens were generated. */
  async verify(launch: Launch, token: number, draft: readonly number[]): Promise<number> {
    const steps = (1 + draft.length) / MEGAKERNEL.verifyTokens;
    const tokens = [token, ...draft];
    this.#enqueueModel(launch, tokens, steps);
    // The KV cache needs no rollback: rows past the accepted tokens are overwritten before they are read.
    return (this.#lastResults = await this.#receive(launch, tokens, steps, () => true));
  }

  /**
   * Drafts `steps` tokens with the MTP head, choosing among the first `vocabulary` ids. It starts from `token`, the
   * last one that the main model generated.
   */
  async predict(launch: Launch, token: number, steps: number, vocabulary: number): Promise<void> {
    using hidden = this.memory.hidden.slice(
      0,
      (this.#lastResults - 1) * this.memory.plan.layout.shape.hidden,
    );
    this.#enqueue({ ...this.#predictor!, hidden }, launch, [token], steps, 0, vocabulary);
    await this.#receive(launch, [token], steps, () => true);
  }

  #enqueueModel(launch: Launch, tokens: readonly number[], steps: number): void {
    const screens = !launch.keepsLogits && canScreen(launch.sampling, this.memory.plan);
    const screenedRows = screens
      ? this.memory.stream.run(() => prepareCompactHead(this.ops, this.memory, steps))
      : 0;
    this.#enqueue(this.#model, launch, tokens, steps, screenedRows, 0);
  }

  #enqueue(
    { weights, constants, cache, hidden }: Network,
    { position, sampling }: Launch,
    tokens: readonly number[],
    steps: number,
    screenedRows: number,
    predictedVocabulary: number,
  ): void {
    const { logits, seen, state, workspace, scratch, bounds, plan, stream } = this.memory;
    const written = [this.#mailbox.tensor, logits, seen, state, workspace, cache, scratch, hidden];
    const read = [weights, this.#head, bounds, this.#embedding, constants];
    const texts = [plan.layout.shapeJson, JSON.stringify(sampling), JSON.stringify(tokens)];
    this.hasPredicted = predictedVocabulary > 0;
    this.#mailbox.reset(PENDING);
    stream.run(() =>
      this.ops.llm_decode(...written, ...read, ...texts, position, steps, screenedRows, predictedVocabulary),
    );
  }

  /**
   * Polls the mailbox for the launch's results, and returns their number. `onCaughtUp` is called while none is ready,
   * and returns true if the next one is urgent, such as the last.
   */
  async #receive(
    { sampling, onResult }: Launch,
    tokens: readonly number[],
    steps: number,
    onCaughtUp: (results: number) => boolean,
  ): Promise<number> {
    const mailbox = this.#mailbox;
    let failed = false;
    const done = this.memory.stream.synchronize();
    done.catch(() => (failed = true));

    const launchStart = performance.now();
    for (let results = 0, stepStart = launchStart; ;) {
      const word = mailbox.read(1 + results);
      if (word === PENDING) {
        if (failed) await done;
        const isUrgent = onCaughtUp(results);
        const isDue =
          this.hasPredicted || performance.now() - stepStart > this.#shortestStepMs - TIMER_MARGIN_MS;
        await (isUrgent && isDue ? setImmediate() : setTimeout(1));
        continue;
      }
      stepStart = performance.now();
      results++;
      const paused = word >= MEGAKERNEL.pausedFlag;
      const result = paused ? word - MEGAKERNEL.pausedFlag : word;
      onResult(result);
      const isLast = tokens.length > 1 ? result !== tokens[results] : paused || results === steps;
      if (!isLast && result >= 0 && !sampling.stopTokens.includes(result)) continue;
      if (!this.hasPredicted) {
        const stepMs =
          (stepStart - launchStart) / Math.ceil(results / (tokens.length > 1 ? MEGAKERNEL.verifyTokens : 1));
        this.#shortestStepMs = Math.min(this.#shortestStepMs || Infinity, stepMs);
      }
      return results;
    }
  }
}
