import { setTimeout as sleep } from "node:timers/promises";
import { checkOptions, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { createOp, type Op } from "../kernel/op.js";
import type { Parameter } from "../kernel/signature.js";
import { deviceName, type DeviceName } from "../runtime/device/device.js";
import type { DType } from "../runtime/tensor/dtype.js";
import type { Tensor } from "../runtime/tensor/tensor.js";
import type { CollectiveName, Communicator } from "./nccl.js";
import type { StoreClient } from "./store-client.js";

// In the order of NCCL's own numbers for them.
const REDUCTIONS = ["sum", "prod", "max", "min", "mean"] as const;
const REDUCIBLE: readonly DType[] = [
  "int8",
  "uint8",
  "int32",
  "uint32",
  "int64",
  "uint64",
  "float16",
  "float32",
  "float64",
  "bfloat16",
];
const POLL_MS = 5;

export type Reduction = (typeof REDUCTIONS)[number];

export interface ReduceOptions<Type extends DType = DType> {
  /** By default `sum`. */
  op?: Reduction;
  out?: Tensor<Type>;
}

function signaturesFor(size: number): Record<CollectiveName, Parameter[]> {
  const tensor = (name: string, more?: Partial<Parameter>): Parameter => ({ name, type: "tensor", ...more });
  const integers = (...names: string[]) => names.map((name): Parameter => ({ name, type: "int" }));
  const out = (more: Partial<Parameter>) => tensor("out", { role: "output", dtypeOf: "x", ...more });
  const [part, whole] = [["...part"], [size, "...part"]];
  return {
    allReduce: [
      out({ like: "x", inPlace: "x" }),
      tensor("x", { dtype: REDUCIBLE }),
      ...integers("type", "op"),
    ],
    reduceScatter: [
      out({ shape: part }),
      tensor("x", { dtype: REDUCIBLE, shape: whole }),
      ...integers("type", "op"),
    ],
    allGather: [out({ shape: whole }), tensor("x", { shape: part })],
    broadcast: [tensor("x", { role: "inout" }), ...integers("from")],
    send: [tensor("x"), ...integers("to")],
    receive: [tensor("out", { role: "output" }), ...integers("from")],
  };
}

interface Parts {
  readonly rank: number;
  readonly size: number;
  readonly device: number;
  readonly timeoutMs: number;
  readonly communicator: Communicator;
  readonly store: StoreClient;
  readonly server: Disposable | undefined;
}

/** A model that is split over a group, and makes collective calls of its own. */
export interface Tenant {
  isDisposed(): boolean;
  /** Disposes of it, and resolves once it has made its last call. */
  leave(): Promise<void>;
}

/**
 * One rank's part of a group. Every rank must make the same collective calls, in the same order and with the same shapes.
 * Like any op, a collective only enqueues on the current stream, and can be captured in a graph.
 */
export class Group implements AsyncDisposable {
  readonly rank: number;
  readonly size: number;
  readonly device: DeviceName;
  /** @internal */
  readonly tenants = new Set<Tenant>();
  readonly #parts: Parts;
  readonly #ops: Record<CollectiveName, Op>;

  /** @internal */
  constructor(parts: Parts) {
    const { rank, size, device, communicator } = (this.#parts = parts);
    [this.rank, this.size, this.device] = [rank, size, deviceName(device)];
    const ops = Object.entries(signaturesFor(size)).map(([name, parameters]) => {
      const bind = (found: number) => {
        if (found === device) return communicator.collectives[name as CollectiveName];
        const message = `${name} needs tensors on ${this.device}, the group's GPU, but got ${deviceName(found)}.`;
        throw new KernelError("DEVICE_MISMATCH", message);
      };
      return [name, createOp(name, { bind }, { parameters })];
    });
    this.#ops = Object.fromEntries(ops) as Record<CollectiveName, Op>;
  }

  /** Combines all ranks' `x`, element by element. With `out: x` it works in place. */
  allReduce<Type extends DType>(x: Tensor<Type>, options: ReduceOptions<Type> = {}): Tensor<Type> {
    return this.#reduce("allReduce", x, options);
  }

  /** `x` is `[size, ...shape]`. Rank `r` gets the combination of all ranks' `x[r]`. */
  reduceScatter<Type extends DType>(x: Tensor<Type>, options: ReduceOptions<Type> = {}): Tensor<Type> {
    return this.#reduce("reduceScatter", x, options);
  }

  /** Stacks all ranks' `x`, giving `[size, ...x.shape]`. */
  allGather<Type extends DType>(x: Tensor<Type>, options: { out?: Tensor<Type> } = {}): Tensor<Type> {
    checkOptions("allGather", options, ["out"]);
    return this.#ops.allGather.run(x, options) as Tensor<Type>;
  }

  /** Overwrites `x` with that of rank `from`. */
  broadcast(x: Tensor, from = 0): void {
    this.#ops.broadcast(x, this.#checkedRank("from", from));
  }

  /** The stream waits until rank `to` receives, so two ranks must not both send first. */
  send(x: Tensor, to: number): void {
    this.#ops.send(x, this.#checkedPeer("to", to));
  }

  /** Fills `out` with the tensor that rank `from` sends. */
  receive(out: Tensor, from: number): void {
    this.#ops.receive(out, this.#checkedPeer("from", from));
  }

  /** Disposes of any model that is split over the group, waits for the enqueued collectives, and leaves the group. */
  async close(): Promise<void> {
    const { communicator, store, server } = this.#parts;
    for (const tenant of this.tenants) await tenant.leave();
    await store.drained();
    while (!communicator.close()) await sleep(POLL_MS);
    for (const each of [store, server]) each?.[Symbol.dispose]();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Fails the group at once, for a caller who knows that another rank has stopped. */
  abort(reason: string): void {
    this.#parts.communicator.abort(reason);
    this.store[Symbol.dispose]();
  }

  /** @internal */
  get timeoutMs(): number {
    return this.#parts.timeoutMs;
  }

  /** @internal */
  get store(): StoreClient {
    return this.#parts.store;
  }

  #reduce<Type extends DType>(
    name: CollectiveName,
    x: Tensor<Type>,
    options: ReduceOptions<Type>,
  ): Tensor<Type> {
    checkOptions(name, options, ["op", "out"]);
    const { op = "sum", out } = options;
    const reduction = REDUCTIONS.indexOf(op);
    if (reduction < 0) throw invalidArgument("op", `one of ${REDUCTIONS.join(", ")}`, op);
    const type = REDUCIBLE.indexOf(x?.dtype);
    if (out === undefined) return this.#ops[name].run(x, type, reduction) as Tensor<Type>;
    this.#ops[name](out, x, type, reduction);
    return out;
  }

  #checkedRank(name: string, rank: number): number {
    if (Number.isInteger(rank) && rank >= 0 && rank < this.size) return rank;
    throw invalidArgument(name, `a rank from 0 to ${this.size - 1}`, rank);
  }

  #checkedPeer(name: string, rank: number): number {
    if (rank === this.rank) throw invalidArgument(name, "another rank than this one", rank);
    return this.#checkedRank(name, rank);
  }
}
