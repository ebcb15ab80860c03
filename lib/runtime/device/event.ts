import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { native, type Handle } from "../native/binding.js";
import { deviceName, resolveGpu, type DeviceName } from "./device.js";
import { Stream } from "./stream.js";
import { eventDone } from "./wait.js";

/** A point in a stream, to wait for or to time. */
export class Event implements Disposable {
  readonly device: DeviceName;
  /** @internal */
  readonly handle: Handle<"event">;
  #recorded = false;

  constructor(options: { device?: DeviceName } = {}) {
    checkOptions("Event", options, ["device"]);
    const ordinal = resolveGpu(options.device, "An event");
    this.device = deviceName(ordinal);
    this.handle = native().createEvent(ordinal, true);
  }

  /** Marks the end of the work enqueued so far, by default on the current stream. */
  record(stream: Stream = Stream.current(this.device)): this {
    if (!(stream instanceof Stream)) throw invalidArgument("stream", "a Stream", stream);
    this.#checkDevice(stream.device);
    native().recordEvent(stream.ordinal, stream.index, this.handle);
    this.#recorded = true;
    return this;
  }

  /** Whether the recorded work has finished. */
  get done(): boolean {
    return native().eventDone(this.handle, false);
  }

  synchronize(): Promise<void> {
    return eventDone(this.handle);
  }

  /** The milliseconds from this event to a later one, once both are done. */
  async elapsed(end: Event): Promise<number> {
    if (!(end instanceof Event)) throw invalidArgument("end", "an Event", end);
    this.#checkDevice(end.device);
    if (!this.#recorded || !end.#recorded) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        "Record both events before asking for the time between them.",
      );
    }
    await Promise.all([this.synchronize(), end.synchronize()]);
    return native().elapsedTime(this.handle, end.handle);
  }

  dispose(): void {
    native().dispose(this.handle);
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #checkDevice(other: DeviceName): void {
    if (other !== this.device)
      throw new KernelError("DEVICE_MISMATCH", `This event belongs to ${this.device}, not ${other}.`);
  }
}
