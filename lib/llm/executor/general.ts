/** The general executor: owns a model's weights, pages and slots, and runs its forward pass on the CPU or a GPU. */
import { setImmediate } from "node:timers/promises";
import type { DeviceName } from "../../runtime/device/device.js";
import { Stream } from "../../runtime/device/stream.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { trimHeap } from "../../runtime/tensor/memory.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { Workspace } from "../../runtime/tensor/workspace.js";
import type { Placement } from "../spec/placement.js";
import { allLayers, type Layer, type ModelSpec } from "../spec/spec.js";
import { pageLayout } from "./attention.js";
import { Batch, type Observer } from "./batch.js";
import type { Capacity } from "./capacity.js";
import { slotLayout } from "./delta-net.js";
import type { Executor, Segment } from "./executor.js";
import { fillPredictor, forward, type Model, type Pass } from "./forward.js";
import { bucketOf, Graphs, MOST_GRAPH_ROWS, mostGraphOutputs } from "./graphs.js";
import { FIELD_ALIGNMENT, layOut, pack, PAGE_SIZE, sizesOf, type Sizes } from "./metadata.js";
import { routesOnDevice } from "./mixture.js";
import type { Parameters } from "./parameters.js";
import { Rollback } from "./rollback.js";

/** Ops on the CPU are synchronous, so a step lets the event loop turn between layers after this long. */
const SLICE_MS = 10;

/** Enough for the usual drafts, so that the rollback's memory is allocated once. */
const LEAST_ROLLBACK_ROWS = 16;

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
  readonly chosen: Tensor<"int32">;
  /** Each layer's pages or slots, along the first dimension of its tensors. An MTP head's come last. */
  readonly memory: Tensor[][];
  /** Holds the activations of every step on a GPU. */
  readonly workspace: Workspace | undefined;
  /** Set before the first step, on each rank of a model that is split over several devices. */
  allReduce: Model["allReduce"];
  readonly #graphs: Graphs | undefined;
  /** `chosen`, and then the metadata of the latest step. Graphs read it at a fixed address. */
  readonly #buffer: Tensor;
  /** The sizes of the largest graph. */
  readonly #limits: Sizes;
  /** `[DeltaNet layers, slots, size]`: the memory of those layers as one tensor. */
  readonly #states: Tensor | undefined;
  /** Made for the first step with draft tokens, if the model has recurrent states. */
  #rollback: Rollback | undefined;
  /** The last step's first segment. */
  #last: Segment | undefined;

  /** Takes over `weights`. */
  constructor(
    readonly spec: ModelSpec,
    readonly weights: Parameters,
    { sequences, pages, slots, stepTokens, workspaceBytes }: Capacity,
    /** A stream of its own keeps the program's other work from queueing behind the model's. */
    readonly stream = streamOn(weights.placement.device),
  ) {
    const { device, dtype } = weights.placement;
    [this.device, this.dtype] = [device, dtype];
    [this.vocabularySize, this.maxContext] = [spec.vocabulary, spec.context];
    [this.pages, this.slots, this.stepTokens] = [pages, slots, stepTokens];
    const outputs = mostGraphOutputs(sequences);
    const rows = Math.max(stepTokens, outputs);
    this.#limits = {
      rows,
      longest: rows,
      sequences: outputs,
      outputs,
      pages: Math.ceil(spec.context / PAGE_SIZE),
    };
    // Twice the rows leave room for any padding.
    const words = this.#base + layOut({ ...this.#limits, rows: 2 * rows, outputs: 2 * rows }).length;
    const owned = this.run(() => {
      const { memory, states } = allocateMemory(spec, weights.placement, pages, slots);
      const buffer = Tensor.zeros([words], { dtype: "int32", device });
      const workspace = stream && new Workspace(workspaceBytes, device);
      for (const tensor of [...memory.flat(), states, buffer]) if (tensor) keep(tensor);
      return { memory, states, buffer, workspace, chosen: keep(buffer.slice(0, 0, stepTokens)) };
    });
    [this.memory, this.#buffer, this.chosen] = [owned.memory, owned.buffer, owned.chosen];
    [this.#states, this.workspace] = [owned.states, owned.workspace];
    const waitsForRouting = spec.layers.some(
      ({ feedForward: { body } }) => body.kind === "mixture" && !routesOnDevice(body, weights),
    );
    this.#graphs = this.workspace && !waitsForRouting ? new Graphs(this.workspace) : undefined;
  }

  /** All steps of one executor that have an `observer` must have the same kind. */
  async step(segments: readonly Segment[], observer?: Observer): Promise<Tensor<"float32">> {
    const exact = sizesOf(segments);
    // Only logits are too large to keep for many rows.
    const bucket = this.#bucketOf(exact, observer?.result ? MOST_GRAPH_ROWS : this.#limits.outputs);
    const sizes = bucket ?? exact;
    const rollback = this.#prepareRollback((this.#last = segments[0]!), sizes.rows);
    this.#upload(segments, sizes);
    const pass = () => this.#pass(this.#batchOf(sizes, { ...observer, inputsOf: rollback?.inputsOf }));
    if (!this.#graphs) return (await this.#inSlices(pass())) as Tensor<"float32">;
    return this.run(() => {
      const kind = `step ${Boolean(observer)} ${rollback?.rows}`;
      using logits = this.#enqueue(kind, bucket, () => toTheEnd(pass()));
      return keep(logits.slice(0, 0, exact.outputs)) as Tensor<"float32">;
    });
  }

  /** Adds rows to the MTP head's KV cache: from the model's normed final `states`, and the `tokens` after them. */
  fillPredictor(states: Tensor, rows: Pick<Segment, "tokens" | "position" | "pages">): void {
    this.run(() => {
      using batch = Batch.of([{ ...rows, slot: 0, outputs: 0 }], this.device);
      const fill = () => fillPredictor(this, batch, states, batch.tokens);
      if (this.workspace) this.workspace.run(fill);
      else fill();
    });
  }

  accept(count: number): void {
    const [rollback, drafted] = [this.#rollback, this.#last!];
    if (!rollback || count === drafted.tokens.length) return;
    const segments = [{ ...drafted, tokens: Array.from(drafted.tokens).slice(0, count), outputs: 0 }];
    // One graph serves any count, because the recurrence reads its length on the device.
    const { rows } = rollback;
    const bucket = this.#graphs && {
      rows,
      longest: rows,
      sequences: 1,
      outputs: 0,
      pages: this.#limits.pages,
    };
    const sizes = bucket ?? sizesOf(segments);
    this.#upload(segments, sizes);
    this.run(() => {
      rollback.restore(drafted.slot);
      this.#enqueue("rerun", bucket, () => {
        using batch = this.#batchOf(sizes);
        rollback.rerun(batch);
        return keep(Tensor.empty([0], { device: this.device }));
      }).dispose();
    });
  }

  copyPage(from: number, to: number): void {
    this.#copy("attention", from, to);
  }

  copySlot(from: number, to: number): void {
    this.#copy("delta", from, to);
  }

  dispose(): void {
    this.weights.dispose();
    for (const owned of [
      this.#rollback,
      this.#states,
      this.#graphs,
      this.workspace,
      this.chosen,
      this.#buffer,
      ...this.memory.flat(),
      this.stream,
    ])
      owned?.[Symbol.dispose]();
    if (this.device === "cpu") trimHeap();
  }

  /** Runs `work` on the model's stream, and frees the tensors that it does not keep. */
  run<Result>(work: () => Result): Result {
    return this.stream ? this.stream.run(() => scope(work)) : scope(work);
  }

  /** Where a step's metadata starts in the buffer. */
  get #base(): number {
    return Math.ceil(this.stepTokens / FIELD_ALIGNMENT) * FIELD_ALIGNMENT;
  }

  #bucketOf(sizes: Sizes, outputs: number): Sizes | undefined {
    return this.#graphs && bucketOf(sizes, { ...this.#limits, outputs });
  }

  #upload(segments: readonly Segment[], sizes: Sizes): void {
    const words = pack(segments, sizes, this.#base);
    this.run(() => void this.#buffer.slice(0, this.#base, this.#base + words.length).copyFrom(words));
  }

  /** The batch of the latest upload. */
  #batchOf(sizes: Sizes, observer?: Observer): Batch {
    return new Batch(sizes, this.#buffer, this.#base, observer);
  }

  /** Enqueues a whole pass, or replays the graph of those of its `kind` and `bucket`. */
  #enqueue(kind: string, bucket: Sizes | undefined, pass: () => Tensor): Tensor {
    if (bucket) return this.#graphs!.run(`${kind} ${Object.values(bucket).join()}`, pass);
    return this.workspace ? this.workspace.run(pass).result : pass();
  }

  *#pass(batch: Batch): Pass {
    using owned = batch;
    return yield* forward(this, owned);
  }

  async #inSlices(pass: Pass): Promise<Tensor> {
    for (let sliceEnd = performance.now() + SLICE_MS; ;) {
      const next = this.run(() => pass.next());
      if (next.done) return next.value;
      if (next.value) await next.value.catch((error: unknown) => pass.throw(error));
      if (performance.now() < sliceEnd) continue;
      await setImmediate();
      sliceEnd = performance.now() + SLICE_MS;
    }
  }

  /** Saves the recurrent state before a step with draft tokens. */
  #prepareRollback({ drafted, slot }: Segment, rows: number): Rollback | undefined {
    if (!drafted || !this.#states) return undefined;
    this.run(() => {
      if (!this.#rollback || this.#rollback.rows < rows) {
        const larger = new Rollback(this, this.#states!, Math.max(rows, LEAST_ROLLBACK_ROWS));
        this.#rollback?.[Symbol.dispose]();
        this.#rollback = larger;
      }
      this.#rollback.save(slot);
    });
    return this.#rollback;
  }

  #copy(kind: Layer["mixer"]["body"]["kind"], from: number, to: number): void {
    const layers = allLayers(this.spec);
    const owners = this.memory.filter((_, index) => layers[index]!.mixer.body.kind === kind);
    this.run(() => owners.flat().forEach((tensor) => tensor.select(0, to).copyFrom(tensor.select(0, from))));
  }
}

/** All DeltaNet layers have one shape, and their slots are views of `states`. So one copy saves a sequence's. */
function allocateMemory(spec: ModelSpec, { device, dtype }: Placement, pages: number, slots: number) {
  const bodies = allLayers(spec).map(({ mixer }) => mixer.body);
  const recurrent = bodies.filter((body) => body.kind === "delta");
  const states =
    recurrent[0] && Tensor.empty([recurrent.length, slots, ...slotLayout(recurrent[0]).shape], { device });
  const memory = bodies.map((body): Tensor[] => {
    if (body.kind === "delta") return [states!.select(0, recurrent.indexOf(body))];
    const page = pageLayout(body, dtype);
    return [Tensor.empty([pages, ...page.shape], { dtype: page.dtype, device })];
  });
  return { memory, states };
}

function toTheEnd(pass: Pass): Tensor {
  for (;;) {
    const next = scope(() => pass.next());
    if (next.done) return next.value;
  }
}
