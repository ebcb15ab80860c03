/** The general executor: owns a model's weights, pages and slots, and runs its forward pass on the CPU or a GPU. */
import { setImmediate } from "node:timers/promises";
import type { DeviceName } from "../../runtime/device/device.js";
import { Stream } from "../../runtime/device/stream.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { Workspace } from "../../runtime/tensor/workspace.js";
import { allLayers, type Layer, type ModelSpec } from "../spec/spec.js";
import { pageLayout } from "./attention.js";
import { Batch, type Observer } from "./batch.js";
import type { Capacity } from "./capacity.js";
import { slotLayout } from "./delta-net.js";
import type { Executor, Segment } from "./executor.js";
import { fillPredictor, forward, type Model, type Pass } from "./forward.js";
import { bucketOf, Graphs, mostGraphOutputs } from "./graphs.js";
import { FIELD_ALIGNMENT, layOut, pack, PAGE_SIZE, sizesOf, type Sizes } from "./metadata.js";
import { routesOnDevice } from "./mixture.js";
import type { Parameters } from "./parameters.js";
import { Rollback } from "./rollback.js";

/** Ops on the CPU are synchronous, so a step lets the event loop turn between layers after this long. */
const SLICE_MS = 10;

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
  /** Set from a step with draft tokens until it is known how many were accepted. */
  #rollback: Rollback | undefined;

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
      const memory = allLayers(spec).map(({ mixer: { body } }) => {
        const [count, layout] =
          body.kind === "attention" ? [pages, pageLayout(body, dtype)] : [slots, slotLayout(body)];
        return [Tensor.empty([count, ...layout.shape], { dtype: layout.dtype, device })];
      });
      const buffer = Tensor.zeros([words], { dtype: "int32", device });
      const workspace = stream && new Workspace(workspaceBytes, device);
      const chosen = keep(buffer.slice(0, 0, stepTokens));
      return { memory: memory.map((tensors) => tensors.map(keep)), buffer: keep(buffer), chosen, workspace };
    });
    [this.memory, this.#buffer, this.chosen] = [owned.memory, owned.buffer, owned.chosen];
    this.workspace = owned.workspace;
    const waitsForRouting = spec.layers.some(
      ({ feedForward: { body } }) => body.kind === "mixture" && !routesOnDevice(body, weights),
    );
    this.#graphs = this.workspace && !waitsForRouting ? new Graphs(this.workspace) : undefined;
  }

  async step(segments: readonly Segment[], observer?: Observer): Promise<Tensor<"float32">> {
    const exact = sizesOf(segments);
    const watchers = { ...observer, ...this.#prepareRollback(segments[0]!) };
    const replays = this.#graphs && !this.#rollback && (!observer || observer.replays);
    const bucket = replays ? bucketOf(exact, this.#limits) : undefined;
    const sizes = bucket ?? exact;
    const words = pack(segments, sizes, this.#base);
    const pass = () => this.#pass(new Batch(segments, sizes, this.#buffer, this.#base, watchers));

    this.run(() => void this.#buffer.slice(0, this.#base, this.#base + words.length).copyFrom(words));
    if (!this.#graphs) return (await this.#inSlices(pass())) as Tensor<"float32">;
    return this.run(() => {
      const enqueue = () => toTheEnd(pass());
      using logits = bucket
        ? this.#graphs!.run(`${Object.values(bucket).join()} ${Boolean(observer)}`, enqueue)
        : this.workspace!.run(enqueue).result;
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
    this.weights.dispose();
    for (const owned of [
      this.#graphs,
      this.workspace,
      this.chosen,
      this.#buffer,
      ...this.memory.flat(),
      this.stream,
    ])
      owned?.[Symbol.dispose]();
  }

  /** Runs `work` on the model's stream, and frees the tensors that it does not keep. */
  run<Result>(work: () => Result): Result {
    return this.stream ? this.stream.run(() => scope(work)) : scope(work);
  }

  /** Where a step's metadata starts in the buffer. */
  get #base(): number {
    return Math.ceil(this.stepTokens / FIELD_ALIGNMENT) * FIELD_ALIGNMENT;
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

  #copy(kind: Layer["mixer"]["body"]["kind"], from: number, to: number): void {
    const layers = allLayers(this.spec);
    const owners = this.memory.filter((_, index) => layers[index]!.mixer.body.kind === kind);
    this.run(() => owners.flat().forEach((tensor) => tensor.select(0, to).copyFrom(tensor.select(0, from))));
  }
}

function toTheEnd(pass: Pass): Tensor {
  for (;;) {
    const next = scope(() => pass.next());
    if (next.done) return next.value;
  }
}
