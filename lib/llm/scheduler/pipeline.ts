/**
 * Runs steps, and samples their logits on the device.
 *
 * On a GPU the host works one step behind. It enqueues a step whose input tokens are still on the device, and only then
 * reads those tokens. While that step runs, it hands them out, gets the constraints' masks for the next, and enqueues
 * the step's sampling. So the GPU never waits, and sampling always knows every earlier token. The price is one wasted
 * row for an answer that ends with a stop.
 */
import { setImmediate } from "node:timers/promises";
import { sample, type Choice, type Draw } from "../../ops/sample/sample.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Executor, Segment } from "../executor/executor.js";
import { Pace } from "./pace.js";
import type { PagedCache } from "./paged-cache.js";
import type { Sequence } from "./sequence.js";

/** How long a batch waits for a mask. After that, the mask's sequence sits out until it has come. */
const PATIENCE_MS = 5;

/** A sequence's part of a step. */
export interface Part extends Segment {
  readonly sequence: Sequence;
  readonly drafted: number;
}

/** A step whose results have not been read. */
interface Flight {
  readonly draws: readonly Draw[];
  readonly sequences: readonly Sequence[];
  /** The draws' choices, and all the step's logits if a job wants some. */
  readonly results: Promise<[Choice[], Float32Array | undefined]>;
  readonly start: number;
  /** How many prompt tokens ran beside decoding sequences. Undefined if there were none of those. */
  readonly promptTokens: number | undefined;
}

export class Pipeline {
  readonly pace: Pace;
  /** Set if steps run ahead of the host. On the CPU, that would only hold each token back. */
  readonly #chosen: Tensor | undefined;
  #flight: Flight | undefined;
  #lastEnd = 0;
  #onWake: (() => void) | undefined;

  constructor(
    private readonly executor: Executor,
    private readonly cache: PagedCache,
    /** Whether one sequence runs, and no other could start. */
    private readonly isAlone: () => boolean,
  ) {
    this.pace = new Pace(executor.device);
    this.#chosen = executor.stream && executor.chosen;
  }

  /** Whether the last step has results that are still to be read. */
  get isBusy(): boolean {
    return this.#flight !== undefined && this.#flight.draws.length > 0;
  }

  /** To be called when `isAlone` may have changed, or a sequence has been aborted. */
  wake(): void {
    this.#onWake?.();
  }

  /** Enqueues a step with no draft, and reads the results of the one before. */
  async step(parts: readonly Part[]): Promise<void> {
    const start = performance.now();
    const chunks = parts.filter(({ sequence }) => sequence.pending > 1);
    const promptTokens =
      chunks.length < parts.length ? chunks.reduce((sum, { tokens }) => sum + tokens.length, 0) : undefined;
    using logits = await this.#enqueue(parts);
    if (this.#flight) {
      await setImmediate();
      await this.drain();
    }
    for (const part of parts) this.#commit(part, part.tokens.length, part.outputs);
    const masks = this.#masks(parts.filter(({ outputs }) => outputs > 0).map(({ sequence }) => sequence));
    if (masks) await masks;
    this.#flight = { ...this.#sample(parts, logits), start, promptTokens };
    if (!this.#chosen && this.isBusy) await this.drain();
  }

  /** Waits for the last step, and gives its results to their sequences. */
  async drain(): Promise<void> {
    const { draws, sequences, results, start, promptTokens } = this.#flight!;
    const [choices, logits] = await results;
    this.#flight = undefined;
    const end = performance.now();
    if (promptTokens !== undefined && draws.length > 0)
      this.pace.record(promptTokens, end - Math.max(start, this.#lastEnd));
    this.#lastEnd = end;
    const foreseen = draws.filter(({ position }, index) =>
      sequences[index]!.foresee(position, choices[index]!),
    );
    // The turn sends the tokens to the grammar threads, which then work while this one turns them into text.
    if (foreseen.length > 0) await setImmediate();
    const size = this.executor.vocabularySize;
    draws.forEach(({ position, row }, index) => {
      const sequence = sequences[index]!;
      const wanted = sequence.job.scoring?.onLogits && logits!.subarray(row * size, (row + 1) * size);
      sequence.read(position, choices[index]!, wanted);
    });
  }

  /**
   * Runs a step with a draft, when the pipeline is not busy, and reads its rows up to the first rejected draft token.
   * Penalties and masks depend on the tokens before a row, so rows that have them are sampled in turn.
   */
  async verify(part: Part): Promise<void> {
    const { sequence, tokens, position } = part;
    using logits = await this.#enqueue([part]);
    const { sampler } = sequence.job.answer!;
    const drawAll = () => Array.from(tokens, (_, row) => sampler.draw(row, position + row));
    const choices = sampler.followsTokens ? [] : await this.#onStream(() => sample(logits, drawAll()));
    let count = 0;
    do {
      const row = count++;
      sequence.nextOutput++;
      await this.#masks([sequence]);
      const draw = this.#drawOrPark(sequence, position + row, logits, row);
      if (!draw) break;
      sequence.read(draw.position, choices[row] ?? (await this.#choose(logits, draw)));
    } while (!sequence.ending && sequence.tokens.at(-1) === tokens[count]);
    this.executor.accept(count);
    sequence.speculation!.record(count);
    this.#commit(part, count, 0);
  }

  #enqueue(parts: readonly Part[]): Promise<Tensor<"float32">> | Tensor<"float32"> {
    const { solo } = this.executor;
    const { tokens, outputs } = parts[0]!;
    const isOneToken = parts.length === 1 && tokens.length === 1 && outputs === 1;
    return solo && isOneToken ? solo.step(parts[0]!) : this.executor.step(parts);
  }

  /** Records that the cache holds a part's first `count` tokens. */
  #commit({ sequence, position }: Part, count: number, outputs: number): void {
    sequence.nextOutput += outputs;
    this.cache.commit(sequence.lease!, sequence.tokens, position + count);
    if (position + count === sequence.saveAt && sequence.isSound) this.cache.saveState(sequence.lease!);
  }

  /** A wait for the masks of the sequences' newest logits, if any is late. A lone sequence keeps nobody waiting. */
  #masks(sequences: readonly Sequence[]): Promise<void> | undefined {
    const late = sequences
      .map((sequence) => sequence.lateMask(sequence.nextOutput - 1))
      .filter((mask) => !!mask);
    if (late.length === 0) return undefined;
    let timer: NodeJS.Timeout | undefined;
    return new Promise<unknown>((resolve) => {
      this.#onWake = () => {
        if (!this.isAlone() || sequences[0]!.ending) timer ??= setTimeout(resolve, PATIENCE_MS);
      };
      this.#onWake();
      void Promise.all(late).then(resolve);
      if (this.#chosen) void this.#stayAwake();
    }).then(() => {
      this.#onWake = undefined;
      clearTimeout(timer);
    });
  }

  /** Keeps the event loop turning while masks are awaited. One that sleeps can wake later than a GPU's step ends. */
  async #stayAwake(): Promise<void> {
    const [wait, end] = [this.#onWake, performance.now() + PATIENCE_MS];
    while (this.#onWake === wait && performance.now() < end) await setImmediate();
  }

  #sample(
    parts: readonly Part[],
    logits: Tensor<"float32">,
  ): Pick<Flight, "draws" | "sequences" | "results"> {
    const draws: Draw[] = [];
    const sequences: Sequence[] = [];
    let row = 0;
    for (const { sequence, outputs } of parts) {
      for (let position = sequence.nextOutput - outputs; position < sequence.nextOutput; position++, row++) {
        const draw = this.#drawOrPark(sequence, position, logits, row);
        if (!draw) continue;
        draws.push(draw);
        sequences.push(sequence);
        if (sequence.answersAt(position)) sequence.chosenAt = row;
      }
    }
    const results = this.#onStream(() => {
      const values = sequences.some(({ job }) => job.scoring?.onLogits) ? logits.toArray() : undefined;
      // With nothing to read, the wait for the stream keeps a long prompt only one chunk ahead of the device.
      const choices =
        draws.length > 0 ? sample(logits, draws, this.#chosen) : this.executor.stream?.synchronize();
      return Promise.all([choices?.then((given) => given ?? []) ?? [], values]);
    });
    // A failure is reported when the results are read, or by whatever waits for the device next.
    results.catch(() => undefined);
    return { draws, sequences, results };
  }

  #drawOrPark(
    sequence: Sequence,
    position: number,
    logits: Tensor<"float32">,
    row: number,
  ): Draw | undefined {
    if (!sequence.lateMask(position)) return sequence.drawAt(position, row);
    using own = logits.slice(0, row, row + 1);
    const copy = this.#onStream(() => own.clone());
    return void sequence.park(copy, (draw) => this.#choose(copy, draw));
  }

  async #choose(logits: Tensor<"float32">, draw: Draw): Promise<Choice> {
    return (await this.#onStream(() => sample(logits, [draw])))[0]!;
  }

  #onStream<Result>(work: () => Result): Result {
    return this.executor.stream ? this.executor.stream.run(work) : work();
  }
}
