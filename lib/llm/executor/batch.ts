/** The segments of one step, packed end to end, as the index tensors that the layers need. */
import { indexSelect } from "../../ops/index.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Attention, DeltaNet } from "../spec/spec.js";
import type { Segment } from "./executor.js";
import { layOut, pack, sizesOf, type Field, type Sizes } from "./metadata.js";

export { PAGE_SIZE } from "./metadata.js";

/**
 * Watches a step's layers. It is called on the model's stream, and the tensors that it does not `keep` are freed. A
 * graph may replay what it enqueued, so that must follow from the batch's sizes and tensors alone.
 */
export interface Observer {
  /**
   * `queries` are `[tokens, heads, headSize]`, and `keyPages` is `[pages, pageSize, kvHeads, headSize]` unless the cache
   * has 8 bits. Both are rotated, and the step's keys are in the pages.
   */
  onAttention?(block: Attention, queries: Tensor, keyPages: Tensor, batch: Batch): void;
  /** Where a DeltaNet layer leaves its input projections, as `Parameters.roomFor` gives it. */
  inputsOf?(block: DeltaNet): Tensor[];
  /** `x` is the residual stream, which the next layer overwrites. */
  afterLayer?(index: number, x: Tensor, batch: Batch): void;
  /** What the step gives in place of logits, with a row for each output. */
  result?(batch: Batch): Tensor;
}

/**
 * Each tensor is made when a layer first asks for it, and lasts until the batch is disposed of. Rows and sequences
 * past the real ones are padding, which belongs to no page or slot.
 */
export class Batch implements Disposable {
  /** A batch with no padding, and a buffer of its own. Its tokens must be known. */
  static of(segments: readonly Segment[], device: DeviceName): Batch {
    const sizes = sizesOf(segments);
    const buffer = Tensor.from(pack(segments, sizes, 0), { device });
    const batch = new Batch(sizes, buffer, 0);
    batch.once(buffer, () => buffer);
    return batch;
  }

  readonly #fields: ReturnType<typeof layOut>["fields"];
  readonly #made = new Map<unknown, Tensor>();

  /** `buffer` has what `pack` gave, from index `base` on. */
  constructor(
    readonly sizes: Sizes,
    private readonly buffer: Tensor,
    private readonly base: number,
    readonly observer: Observer = {},
  ) {
    this.#fields = layOut(sizes).fields;
  }

  /** No sequence has more rows than this. */
  get longest(): number {
    return this.sizes.longest;
  }

  get tokens(): Tensor {
    return this.once("tokens", () => indexSelect(this.buffer, 0, this.#field("sources")));
  }

  /** The token after each row's. Where that is not known yet, the row's own stands in. */
  get nextTokens(): Tensor {
    return this.once("nextTokens", () => indexSelect(this.buffer, 0, this.#field("nextSources")));
  }

  get positions(): Tensor {
    return this.#field("positions");
  }

  /** Sequence `i` has the rows from `offsets[i]` up to `offsets[i + 1]`. */
  get offsets(): Tensor {
    return this.#field("offsets");
  }

  get slots(): Tensor {
    return this.#field("slots");
  }

  /** The rows whose logits are wanted. */
  get outputRows(): Tensor {
    return this.#field("outputRows");
  }

  /** Where each token's key and value go, counting tokens from the start of the KV cache; -1 for padding. */
  get cacheRows(): Tensor {
    return this.#field("cacheRows");
  }

  /** How many keys each sequence has after this step. */
  get kvLengths(): Tensor {
    return this.#field("kvLengths");
  }

  get pageTable(): Tensor {
    return this.once("table", () => this.#field("pageTable").reshape([this.sizes.sequences, -1]));
  }

  /** A tensor that the layers of this step share. */
  once(key: unknown, make: () => Tensor): Tensor {
    if (!this.#made.has(key)) this.#made.set(key, keep(make()));
    return this.#made.get(key)!;
  }

  [Symbol.dispose](): void {
    for (const tensor of this.#made.values()) tensor.dispose();
  }

  #field(name: Field): Tensor {
    const [start, end] = this.#fields[name];
    return this.once(name, () => this.buffer.slice(0, this.base + start, this.base + end));
  }
}
