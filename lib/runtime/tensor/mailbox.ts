import { native, type Handle } from "../native/binding.js";
import { dtypeInfo } from "../tensor/dtype.js";
import { Layout } from "../tensor/layout.js";
import { keep } from "../tensor/scope.js";
import { Storage } from "../tensor/storage.js";
import { Tensor } from "../tensor/tensor.js";
import type { Stream } from "../device/stream.js";

/**
 * Words of host memory through which JavaScript talks to a kernel while it runs. Word 0 is the host's request
 * to the kernel, or zero; the kernel writes the others. All start at zero.
 */
export class Mailbox implements Disposable {
  /** The words as the kernel takes them: int32. It is disposed of with the mailbox. */
  readonly tensor: Tensor;
  readonly #handle: Handle<"mailbox">;

  /** For kernels that run on `stream`. */
  constructor(words: number, stream: Stream) {
    const storage = Storage.take();
    this.#handle = stream.run(() => native().createMailbox(storage.slot, stream.ordinal, words));
    this.tensor = keep(new Tensor(storage, Layout.of(stream.ordinal, dtypeInfo("int32"), [words]), 0));
  }

  /** Before a launch: withdraws any request, and sets the other words to `value`. */
  reset(value: number): void {
    native().resetMailbox(this.#handle, value);
  }

  read(index: number): number {
    return native().readMailbox(this.#handle, index);
  }

  /** A request that is already there stays, unless this one is to `replace` it. */
  request(request: number, { replace = false } = {}): void {
    native().sendRequest(this.#handle, request, replace);
  }

  /**
   * Lets a persistent kernel, which fills the GPU, give way to other work. `request` must make it end early.
   * Until the next `reset`, the request is sent as soon as this thread enqueues other GPU work, except on a
   * stream with a mailbox.
   */
  yieldToOthers(request: number): void {
    native().yieldToOthers(this.#handle, request);
  }

  dispose(): void {
    this.tensor.dispose();
    native().dispose(this.#handle);
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
