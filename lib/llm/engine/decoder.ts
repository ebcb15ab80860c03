/** Launches the decode kernel, and passes on its tokens while it runs. */
import { setImmediate, setTimeout } from "node:timers/promises";
import { Stream } from "../../runtime/device/stream.js";
import { Mailbox } from "../../runtime/tensor/mailbox.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Ops } from "../../ops/megakernel.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { BlockDrafter, Launch, Place, Segment } from "../executor/executor.js";
import type { GeneralExecutor } from "../executor/general.js";
import { GREEDY, type Sampling } from "../sampling/options.js";
import type { ModelSpec } from "../spec/spec.js";
import { CompactHead } from "./compact-head.js";
import { headRows } from "./shape.js";
import { stageTables } from "./stage-table.js";

/** The most tokens that one launch generates. */
export const MAX_RESULTS = 256;
/** What a word of the mailbox holds until the kernel writes a step's result to it. */
const PENDING = -1;

/** Within this many steps of a launch's start or end, results are polled without a timer, whose delay would show. */
const EAGER_STEPS = 8;
/** Even there, a slow step is awaited with timers until this long before it can end. Two timers may be late. */
const TIMER_MARGIN_MS = 2.5;

/** What the kernel can do for a model on a GPU. */
export interface KernelPlan {
  readonly ops: Ops;
  /** The JSON of `kernelShape`. */
  readonly shape: string;
  readonly isQuantized: boolean;
  readonly scratchBytes: number;
  /** Whether shared memory has room to verify drafts. */
  readonly verifies: boolean;
}

/** About the device memory of a `Decoder`: for each token id its logits and its bounds, and the hidden states. */
export const decoderBytes = (
  { vocabulary, hidden, predictor }: ModelSpec,
  { scratchBytes }: KernelPlan,
): number =>
  scratchBytes + 4 * ((MEGAKERNEL.verifyTokens + 3) * vocabulary + (predictor ? MAX_RESULTS * hidden : 0));

/** A launch, with the settings of its sequence. */
export interface Run extends Launch {
  readonly slot: number;
  readonly sampling: Sampling;
}

/** The arguments of `llm_decode` that not every launch has. */
interface Extras {
  readonly mailbox?: Tensor;
  readonly hidden?: Tensor;
  readonly screen?: readonly [compactHead: Tensor, bounds: Tensor];
  readonly chosenToken?: Tensor;
  /** If given, the MTP head runs instead of the model. */
  readonly predictedVocabulary?: number;
}

export class Decoder implements Disposable {
  /** A row for each token of the last step. */
  readonly logits: Tensor<"float32">;
  /** For the MTP head: the model's final hidden state for each token of the last launch. */
  private readonly hidden: Tensor | undefined;
  readonly #owned = new Set<Disposable>();
  readonly #mailbox: Mailbox;
  readonly #compactHead: CompactHead | undefined;
  readonly #tables: readonly Tensor[];
  /** For a drafter: the residual stream after each of the layers that it reads. */
  readonly #taps: ReadonlyMap<number, Tensor>;
  readonly #scratch: Tensor;
  readonly #seen: Tensor;
  readonly #pages: Tensor;
  /** What `#pages` starts with. */
  #uploadedPages: readonly number[] = [];
  #lastResults = 0;
  /** The quickest that a step of the model has been; zero before the first launch. */
  #shortestStepMs = 0;
  /** Whether the last launch ran the MTP head. */
  private hasPredicted = false;

  constructor(
    private readonly kernel: KernelPlan,
    readonly executor: GeneralExecutor,
    private readonly drafter?: BlockDrafter,
  ) {
    const { spec, device, stream } = executor;
    const own = <Owned extends Disposable>(owned: Owned) => (this.#owned.add(owned), owned);
    const allocate = <Type extends DType>(dtype: Type, ...shape: number[]) =>
      own(executor.run(() => keep(Tensor.empty(shape, { dtype, device }))));
    // The kernel finds the weights by their addresses, so nothing else orders it after the work that loaded them.
    stream!.wait(Stream.current(device));
    try {
      this.#mailbox = own(new Mailbox(1 + MAX_RESULTS, stream!));
      this.logits = allocate("float32", MEGAKERNEL.verifyTokens, headRows(spec));
      this.hidden = spec.predictor && allocate("float32", MAX_RESULTS, spec.hidden);
      this.#scratch = allocate("uint8", kernel.scratchBytes);
      this.#seen = allocate("uint8", headRows(spec));
      this.#pages = allocate("int32", executor.pages);
      this.#taps = new Map(drafter?.taps.map((layer) => [layer, allocate("float32", 1, spec.hidden)]));
      this.#tables = executor.run(() => stageTables(executor, this.#taps, (tensor) => own(keep(tensor))));
      this.#compactHead =
        kernel.isQuantized || drafter ? undefined : own(new CompactHead(kernel.ops, executor));
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
  }

  [Symbol.dispose](): void {
    for (const owned of this.#owned) owned[Symbol.dispose]();
  }

  /** Sets the tokens that a repetition penalty applies to. The kernel adds those that it generates. */
  markSeen(tokens: readonly number[]): void {
    const seen = new Uint8Array(this.#seen.numel);
    for (const token of tokens) seen[token] = 1;
    this.executor.run(() => void this.#seen.copyFrom(seen));
  }

  /** Makes the running launch end with its current step, which then gives no token. */
  interrupt(): void {
    this.#mailbox.request(MEGAKERNEL.abort, { replace: true });
  }

  /** Ends after `steps`, or soon after `wantsPause` returns true or the program has other work for the GPU. */
  async decode(run: Run, steps: number, wantsPause: () => boolean): Promise<void> {
    const mailbox = this.#mailbox;
    let asked = 0;
    this.#enqueueModel(run, [run.token], steps);
    mailbox.yieldToOthers(MEGAKERNEL.pause);
    this.#lastResults = await this.#receive(run, [run.token], steps, (results) => {
      if (results > asked && wantsPause()) mailbox.request(MEGAKERNEL.pause);
      asked = results;
      return mailbox.read(0) === MEGAKERNEL.pause || Math.min(results, steps - results) <= EAGER_STEPS;
    });
  }

  /** Verifies `draft`, up to the first rejected draft token. */
  async verify(run: Run, draft: readonly number[]): Promise<void> {
    const tokens = [run.token, ...draft];
    const steps = tokens.length / MEGAKERNEL.verifyTokens;
    this.#enqueueModel(run, tokens, steps);
    // The KV cache needs no rollback: rows past the accepted tokens are overwritten before they are read.
    this.#lastResults = await this.#receive(run, tokens, steps, () => true);
  }

  /**
   * Drafts `steps` tokens with the MTP head, choosing among the first `vocabulary` ids. `run.token` is the last one
   * that the model generated.
   */
  async predict(run: Run, steps: number, vocabulary: number): Promise<void> {
    this.hasPredicted = true;
    this.#mailbox.reset(PENDING);
    this.executor.run(() => {
      const hidden = this.hidden!.select(0, this.#lastResults - 1);
      this.#enqueue(run, [run.token], steps, {
        mailbox: this.#mailbox.tensor,
        hidden,
        predictedVocabulary: vocabulary,
      });
    });
    await this.#receive(run, [run.token], steps, () => true);
  }

  /** Enqueues one step, and gives a view of its plain logits. */
  step({ tokens, ...place }: Segment): Tensor<"float32"> {
    const { executor } = this;
    const token = tokens[0]!;
    return executor.run(() => {
      const chosenToken = token < 0 ? executor.chosen.slice(0, ~token, ~token + 1) : undefined;
      this.#enqueue({ ...place, sampling: GREEDY }, [Math.max(token, 0)], 1, { chosenToken });
      if (this.hidden) this.#clearPredictorRow(place);
      this.drafter?.follow(this.#taps, place);
      return keep(this.logits.slice(0, 0, 1).slice(1, 0, executor.vocabularySize));
    });
  }

  /**
   * Adds the last launch's tokens, from its number `first` on, to the MTP head's KV cache if there is such a head.
   * `results` are the tokens that follow them.
   */
  follow({ position, pages }: Place, results: readonly number[], first = 0): void {
    if (!this.hidden) return;
    using states = this.hidden.slice(0, first, first + results.length);
    this.executor.fillPredictor(states, { tokens: results, position: position + first, pages });
  }

  #enqueueModel(run: Run, tokens: readonly number[], steps: number): void {
    this.hasPredicted = false;
    this.#mailbox.reset(PENDING);
    this.executor.run(() => {
      const screen = this.#compactHead?.prepare(run.sampling, steps);
      this.#enqueue(run, tokens, steps, { mailbox: this.#mailbox.tensor, hidden: this.hidden, screen });
    });
  }

  #enqueue(
    { position, pages, slot, sampling }: Omit<Run, "token" | "onResult">,
    tokens: readonly number[],
    steps: number,
    { mailbox, hidden, screen, chosenToken, predictedVocabulary = 0 }: Extras,
  ): void {
    if (position === 0 && !predictedVocabulary) this.#clearSlot(slot);
    if (pages.some((page, index) => page !== this.#uploadedPages[index])) {
      this.#pages.slice(0, 0, pages.length).copyFrom(Int32Array.from(pages));
      this.#uploadedPages = [...pages];
    }
    const written = [mailbox, this.logits, this.#seen, this.#scratch, hidden];
    const table = this.#tables[predictedVocabulary ? 1 : 0];
    // With only the pages that were given, the binding can check that there are enough.
    const read = [table, this.#pages.slice(0, 0, pages.length), screen?.[0], screen?.[1], chosenToken];
    const texts = [this.kernel.shape, JSON.stringify(sampling), JSON.stringify(tokens)];
    this.kernel.ops.llm_decode(
      ...written,
      ...read,
      ...texts,
      Math.max(slot, 0),
      position,
      steps,
      predictedVocabulary,
    );
  }

  /** The MTP head's row needs the next token, which is not known yet. Zeros only make later drafts a little worse. */
  #clearPredictorRow({ position, pages }: Place): void {
    const { memory, pageSize } = this.executor;
    const page = memory.at(-1)![0]!.select(0, pages[Math.floor(position / pageSize)]!);
    page.select(2, position % pageSize).fill(0);
  }

  #clearSlot(slot: number): void {
    const { spec, memory } = this.executor;
    for (const [index, { mixer }] of spec.layers.entries())
      if (mixer.body.kind === "delta") memory[index]![0]!.select(0, slot).fill(0);
  }

  /**
   * Polls the mailbox for the launch's results, and returns their number. `onCaughtUp` is called while none is ready,
   * and returns true if the next one is urgent, such as the last.
   */
  async #receive(
    { sampling, onResult }: Run,
    tokens: readonly number[],
    steps: number,
    onCaughtUp: (results: number) => boolean,
  ): Promise<number> {
    const mailbox = this.#mailbox;
    let failed = false;
    const done = this.executor.stream!.synchronize();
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
