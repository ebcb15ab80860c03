/** The segments of one step, packed end to end, as the index tensors that the layers need. */
import { cos, fuse, mul, scatter, sin } from "../../ops/index.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Attention, DeltaNet, Rope } from "../spec/spec.js";
import type { Segment } from "./executor.js";

/** The tokens in a page of the KV cache. */
export const PAGE_SIZE = 32;

const [scaledCos, scaledSin] = [cos, sin].map((wave) =>
  fuse((position, frequency, scale) => mul(wave(mul(position, frequency)), scale)),
);

/** What a DeltaNet layer's recurrence takes, with a row for each token. */
export type DeltaInputs = [projected: Tensor, decays: Tensor, betas: Tensor];

/** Watches a step's layers. It is called on the model's stream, and the tensors that it does not `keep` are freed. */
export interface Observer {
  /** `queries` are `[tokens, heads, headSize]`. They and the keys are rotated, and the step's keys are in the pages. */
  onAttention?(block: Attention, queries: Tensor, keyPages: Tensor, batch: Batch): void;
  /** Called before a DeltaNet layer changes its state. */
  beforeRecurrence?(block: DeltaNet, state: readonly Tensor[], inputs: DeltaInputs): void;
  /** `x` is the residual stream, which the next layer overwrites. */
  afterLayer?(index: number, x: Tensor, batch: Batch): void;
}

/** Each tensor is made when a layer first asks for it, and lasts until the batch is disposed of. */
export class Batch implements Disposable {
  /** Segment `i` has the rows from `starts[i]` up to `starts[i + 1]`. */
  readonly #starts = [0];
  readonly #made = new Map<unknown, Tensor[]>();

  constructor(
    readonly segments: readonly Segment[],
    private readonly device: DeviceName,
    readonly observer: Observer = {},
  ) {
    for (const { tokens } of segments) this.#starts.push(this.#starts.at(-1)! + tokens.length);
  }

  get tokens(): Tensor {
    return this.#perToken("tokens", ({ tokens }, at) => tokens[at]!);
  }

  get offsets(): Tensor {
    return this.#indices("offsets", () => this.#starts);
  }

  get slots(): Tensor {
    return this.#indices("slots", () => this.segments.map(({ slot }) => slot));
  }

  /** The rows whose logits are wanted. */
  get outputRows(): Tensor {
    return this.#indices("outputRows", () =>
      this.segments.flatMap(({ outputs }, index) => range(outputs, this.#starts[index + 1]! - outputs)),
    );
  }

  /** Where each token's key and value go, counting tokens from the start of the KV cache. */
  get cacheRows(): Tensor {
    return this.#perToken("cacheRows", ({ pages, position }, at) => {
      const place = position + at;
      return pages[Math.floor(place / PAGE_SIZE)]! * PAGE_SIZE + (place % PAGE_SIZE);
    });
  }

  /** How many keys each sequence has after this step. */
  get kvLengths(): Tensor {
    return this.#indices("kvLengths", () => this.segments.map(lengthAfter));
  }

  get pageTable(): Tensor {
    return this.#once("pageTable", () => {
      const used = this.segments.map((segment) => Math.ceil(lengthAfter(segment) / PAGE_SIZE));
      const width = Math.max(...used);
      const table = new Int32Array(used.length * width);
      this.segments.forEach(({ pages }, index) => table.set(pages.slice(0, used[index]), index * width));
      return [Tensor.from(table, { shape: [used.length, width], device: this.device })];
    })[0]!;
  }

  /** The cosines and sines, each `[tokens, 1, pairs]`. */
  angles(rope: Rope): [Tensor, Tensor] {
    return this.#once(rope, () => {
      const positions = this.#perToken("positions", ({ position }, at) => position + at).reshape([-1, 1, 1]);
      const frequencies = Tensor.from(Float32Array.from(rope.frequencies), { device: this.device });
      return [scaledCos!, scaledSin!].map((wave) => wave(positions, frequencies, rope.scale));
    }) as [Tensor, Tensor];
  }

  /**
   * For a causal convolution over a table that has `taps - 1` earlier inputs of each sequence, and then the step's own.
   * `read` has the `taps` rows of each token, and `kept` the rows that are each sequence's earlier inputs next time.
   */
  convolutionRows(taps: number): { read: Tensor; kept: Tensor } {
    const earlier = taps - 1;
    const before = (index: number, end: number, count: number) =>
      range(count, end - count).map((at) =>
        at < 0 ? (index + 1) * earlier + at : this.segments.length * earlier + this.#starts[index]! + at,
      );
    const forEach = (rows: (length: number, index: number) => number[]) => () =>
      this.segments.flatMap(({ tokens }, index) => rows(tokens.length, index));
    const read = forEach((length, index) => range(length, 1).flatMap((end) => before(index, end, taps)));
    const kept = forEach((length, index) => before(index, length, earlier));
    return { read: this.#indices(`read ${taps}`, read), kept: this.#indices(`kept ${taps}`, kept) };
  }

  [Symbol.dispose](): void {
    for (const tensors of this.#made.values()) for (const tensor of tensors) tensor.dispose();
  }

  #once(key: unknown, make: () => Tensor[]): Tensor[] {
    if (!this.#made.has(key)) this.#made.set(key, make().map(keep));
    return this.#made.get(key)!;
  }

  #indices(key: string, values: () => number[]): Tensor {
    return this.#once(key, () => [Tensor.from(Int32Array.from(values()), { device: this.device })])[0]!;
  }

  #perToken(key: string, valueOf: (segment: Segment, at: number) => number): Tensor {
    return this.#indices(key, () =>
      this.segments.flatMap((segment) => range(segment.tokens.length).map((at) => valueOf(segment, at))),
    );
  }
}

const lengthAfter = ({ position, tokens }: Segment) => position + tokens.length;

const range = (length: number, first = 0) => Array.from({ length }, (_, index) => first + index);

/** Sets `table[rows[i]] = values[i]`, for two matrices of one width. */
export function writeRows(table: Tensor, rows: Tensor, values: Tensor): void {
  scatter(table, 0, rows.unsqueeze(1).expand(values.shape), values, { out: table });
}
