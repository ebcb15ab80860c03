/** The general executor: a plain forward pass of any spec through the ops, on the CPU or a GPU. */
import { setImmediate } from "node:timers/promises";
import { add, div, fuse, indexSelect, mul, tanh } from "../../ops/index.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { Stream } from "../../runtime/device/stream.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Block, Layer, Mixture, ModelSpec } from "../spec/spec.js";
import { attend, pageShapes } from "./attention.js";
import { Batch, PAGE_SIZE, type Observer } from "./batch.js";
import type { Capacity } from "./capacity.js";
import { mixDelta, slotShapes } from "./delta-net.js";
import type { Executor, Segment } from "./executor.js";
import { route, runExperts } from "./mixture.js";
import type { Parameters } from "./parameters.js";
import { Rollback } from "./rollback.js";

/** Ops on the CPU are synchronous, so a step lets the event loop turn between layers after this long. */
const SLICE_MS = 10;

const softCapped = fuse((x, cap) => mul(tanh(div(x, cap)), cap));

const streamOn = (device: DeviceName) => (device === "cpu" ? undefined : new Stream({ device }));

export class GeneralExecutor implements Executor {
  readonly device: DeviceName;
  readonly dtype: DType;
  readonly vocabularySize: number;
  readonly maxContext: number;
  readonly pageSize = PAGE_SIZE;
  readonly pages: number;
  readonly slots: number;
  readonly stepTokens: number;
  /** Each layer's pages or slots, along the first dimension of its tensors. */
  readonly memory: Tensor[][];
  /** Set from a step with draft tokens until it is known how many were accepted. */
  #rollback: Rollback | undefined;

  /** Takes over `weights`. */
  constructor(
    readonly spec: ModelSpec,
    readonly weights: Parameters,
    { pages, slots, stepTokens }: Omit<Capacity, "sequences">,
    /** A stream of its own keeps the program's other work from queueing behind the model's. */
    readonly stream = streamOn(weights.placement.device),
  ) {
    const { device, dtype } = weights.placement;
    [this.device, this.dtype, this.vocabularySize, this.maxContext] = [
      device,
      dtype,
      spec.vocabulary,
      spec.context,
    ];
    [this.pages, this.slots, this.stepTokens] = [pages, slots, stepTokens];
    this.memory = this.run(() => {
      const memory = spec.layers.map(({ mixer: { body } }) =>
        body.kind === "attention"
          ? pageShapes(body).map((shape) => Tensor.empty([pages, ...shape], { dtype, device }))
          : slotShapes(body).map((shape) => Tensor.empty([slots, ...shape], { device })),
      );
      return memory.map((tensors) => tensors.map(keep));
    });
  }

  async step(segments: readonly Segment[], observer?: Observer): Promise<Tensor<"float32">> {
    const { spec, weights } = this;
    using batch = new Batch(segments, this.device, { ...observer, ...this.#prepareRollback(segments[0]!) });
    using x = this.run(() => {
      const rows = weights.embed(batch.tokens, spec.embedding);
      return keep(spec.embeddingScale ? mul(rows, spec.embeddingScale) : rows);
    });
    let sliceEnd = performance.now() + SLICE_MS;
    for (const [index, { mixer, feedForward }] of spec.layers.entries()) {
      this.#mix(mixer, this.memory[index]!, batch, x);
      const { body } = feedForward;
      if (body.kind === "mlp") this.#addBlock(feedForward, x, (input) => weights.mlp(input, body));
      else await this.#addMixture({ ...feedForward, body }, x);
      if (observer?.afterLayer) this.run(() => observer.afterLayer!(index, x, batch));
      if (performance.now() < sliceEnd) continue;
      await setImmediate();
      sliceEnd = performance.now() + SLICE_MS;
    }
    return this.run(() => {
      const wanted = weights.norm(indexSelect(x, 0, batch.outputRows), spec.norm).to(this.dtype);
      const logits = weights.project(wanted, { weight: spec.head }).to("float32");
      if (spec.softCap) softCapped(logits, spec.softCap, { out: logits });
      return keep(logits);
    });
  }

  accept(count: number): void {
    this.run(() => this.#rollback?.rewind(this.weights, count));
    this.#dropRollback();
  }

  copyPage(from: number, to: number): void {
    this.#copy("attention", from, to);
  }

  copySlot(from: number, to: number): void {
    this.#copy("delta", from, to);
  }

  dispose(): void {
    this.#dropRollback();
    for (const tensor of this.memory.flat()) tensor.dispose();
    this.weights.dispose();
    this.stream?.[Symbol.dispose]();
  }

  /** Runs `work` on the model's stream, and frees the tensors that it does not keep. */
  run<Result>(work: () => Result): Result {
    return this.stream ? this.stream.run(() => scope(work)) : scope(work);
  }

  #prepareRollback(segment: Segment): Observer {
    this.#dropRollback();
    if (!segment.drafted || this.slots === 0) return {};
    const rollback = (this.#rollback = new Rollback(segment));
    return { beforeRecurrence: (...layer) => rollback.save(...layer) };
  }

  #dropRollback(): void {
    this.#rollback?.dispose();
    this.#rollback = undefined;
  }

  /** Adds a block's result to the residual stream `x`, which is float32 `[tokens, hidden]`. */
  #addBlock({ norm, normAfter }: Block<unknown>, x: Tensor, body: (input: Tensor) => Tensor): void {
    this.run(() => {
      const result = body(this.weights.norm(x, norm).to(this.dtype));
      add(x, normAfter ? this.weights.norm(result, normAfter) : result, { out: x });
    });
  }

  #mix(block: Layer["mixer"], memory: Tensor[], batch: Batch, x: Tensor): void {
    const { body } = block;
    this.#addBlock(block, x, (input) =>
      body.kind === "attention"
        ? attend(body, this.weights, memory, batch, input)
        : mixDelta(body, this.weights, memory, batch, input),
    );
  }

  async #addMixture(block: Block<Mixture>, x: Tensor): Promise<void> {
    const { weights } = this;
    const routing = this.run(() => {
      const [experts, shares] = route(block.body, weights, weights.norm(x, block.norm).to(this.dtype));
      return { choices: experts.toArray(), shares: keep(shares) };
    });
    using shares = routing.shares;
    const choices = await routing.choices;
    this.#addBlock(block, x, (input) => runExperts(block.body, weights, input, choices, shares));
  }

  #copy(kind: Layer["mixer"]["body"]["kind"], from: number, to: number): void {
    const owners = this.memory.filter((_, index) => this.spec.layers[index]!.mixer.body.kind === kind);
    this.run(() => owners.flat().forEach((tensor) => tensor.select(0, to).copyFrom(tensor.select(0, from))));
  }
}
