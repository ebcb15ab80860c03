import { isAsyncFunction, isPromise } from "node:util/types";
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { native, type Handle } from "../native/binding.js";
import { Snapshot } from "../tensor/snapshot.js";
import { resolveGpu, type DeviceName } from "../device/device.js";

/** Captured GPU work. It keeps the memory of every tensor that it uses until it is disposed of. */
export class Graph<Result = unknown> implements Disposable {
  readonly #handle: Handle<"graph">;
  /** What the captured function returned. Each replay overwrites the tensors in it. */
  readonly result: Result;

  /** @internal */
  constructor(handle: Handle<"graph">, result: Result) {
    this.#handle = handle;
    this.result = result;
  }

  /** Enqueues the work on the current stream, and gives `result`. */
  replay(): Result {
    Snapshot.detachAll();
    native().replay(this.#handle);
    return this.result;
  }

  dispose(): void {
    native().dispose(this.#handle);
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

const notSynchronous = () =>
  new KernelError(
    "CAPTURE_FAILED",
    "captureGraph needs a synchronous function. Await getKernel before capturing.",
  );

/** Records the work that `body` enqueues on a GPU, without running it. */
export function captureGraph<Result>(
  body: () => Result,
  options: { device?: DeviceName } = {},
): Graph<Result> {
  if (typeof body !== "function") throw invalidArgument("The argument of captureGraph", "a function", body);
  checkOptions("captureGraph", options, ["device"]);
  if (isAsyncFunction(body)) throw notSynchronous();
  const device = resolveGpu(options.device, "captureGraph");
  // Snapshots take their copies now, because a copy made during the capture would be recorded and not run.
  Snapshot.detachAll();
  native().beginCapture(device);
  let result: Result;
  try {
    result = body();
    if (isPromise(result)) throw notSynchronous();
  } catch (error) {
    native().abandonCapture(device);
    throw error;
  }
  return new Graph(native().endCapture(device), result);
}
