import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { native } from "../native/binding.js";
import { CPU, deviceName, gpusInUse, resolveDevice, resolveGpu, type DeviceName } from "./device.js";
import { Event } from "./event.js";
import { currentStreams, streamDone } from "./wait.js";

/** Native streams are never destroyed, since memory is ordered on them; disposed ones are handed out again. */
interface Pool {
  count: number;
  readonly spare: number[];
  defaultStream?: Stream;
}

const pools: Pool[] = [];
const poolOf = (device: number) => (pools[device] ??= { count: 1, spare: [] });
const abandoned = new FinalizationRegistry<() => void>((recycle) => recycle());
const DEFAULT_STREAM = Symbol();

/**
 * A queue of GPU work. Work on different streams may overlap. Tensors can be used on any stream: each use is
 * ordered after the writes, and each write after the reads, that were enqueued before it.
 */
export class Stream implements Disposable {
  /** Where work on this GPU goes now. */
  static current(device?: DeviceName): Stream {
    const ordinal = resolveGpu(device, "A stream");
    const options = { device: deviceName(ordinal), [DEFAULT_STREAM]: true };
    return currentStreams[ordinal]?.stream ?? (poolOf(ordinal).defaultStream ??= new Stream(options));
  }

  readonly device: DeviceName;
  /** @internal */
  readonly ordinal: number;
  #index: number | undefined = 0;

  constructor(options: { device?: DeviceName } = {}) {
    checkOptions("Stream", options, ["device"]);
    this.ordinal = resolveGpu(options.device, "A stream");
    this.device = deviceName(this.ordinal);
    if (DEFAULT_STREAM in options) return;
    const pool = poolOf(this.ordinal);
    const index = pool.spare.pop() ?? native().createStream(this.ordinal);
    pool.count = Math.max(pool.count, index + 1);
    this.#index = index;
    abandoned.register(this, recycler(pool, index), this);
  }

  /** @internal */
  get index(): number {
    if (this.#index === undefined) throw new KernelError("DISPOSED", "This stream has been disposed.");
    return this.#index;
  }

  /** The `CUstream`, for other addons. Inside `captureGraph`, the current stream's is the one being captured. */
  get handle(): bigint {
    return native().streamHandle(this.ordinal, this.index);
  }

  /** Makes this the GPU's current stream until `body` returns. In an async function, that is its first await. */
  run<Result>(body: () => Result): Result {
    if (typeof body !== "function") throw invalidArgument("The argument of run", "a function", body);
    const { ordinal, index } = this;
    const select = (current: (typeof currentStreams)[number]) => {
      native().setStream(ordinal, current?.index ?? 0);
      currentStreams[ordinal] = current;
    };
    const outer = currentStreams[ordinal];
    select({ stream: this, index });
    try {
      return body();
    } finally {
      select(outer);
    }
  }

  /** An event that completes with the work enqueued so far. */
  record(): Event {
    return new Event({ device: this.device }).record(this);
  }

  /** Makes later work on this stream wait for an event, or for the work that is on another stream now. */
  wait(other: Event | Stream): void {
    if (other instanceof Stream) {
      using event = other.record();
      return this.wait(event);
    }
    if (!(other instanceof Event))
      throw invalidArgument("The argument of wait", "an Event or a Stream", other);
    native().waitForEvent(this.ordinal, this.index, other.handle);
  }

  /** Resolves when the work enqueued so far is done. */
  async synchronize(): Promise<void> {
    await streamDone(this.ordinal, this.index);
  }

  /** Work already enqueued still runs. The default stream is never disposed of. */
  dispose(): void {
    if (!this.#index) return;
    abandoned.unregister(this);
    recycler(poolOf(this.ordinal), this.#index)();
    this.#index = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

function recycler(pool: Pool, index: number): () => void {
  return () => void pool.spare.push(index);
}

/** Resolves when all work that this thread has enqueued is done: on one device, or on all. */
export async function synchronize(device?: DeviceName): Promise<void> {
  const ordinals = device === undefined ? [...gpusInUse] : [resolveDevice(device)];
  const waits = ordinals
    .filter((ordinal) => ordinal !== CPU)
    .flatMap((ordinal) =>
      Array.from({ length: poolOf(ordinal).count }, (_, index) => streamDone(ordinal, index)),
    );
  await Promise.all(waits);
  if (waits.length > 0) native().reap();
}
