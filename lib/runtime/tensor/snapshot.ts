/**
 * Copy-on-write snapshots. A snapshot keeps a tensor's values as they were when it was taken, but shares the tensor's
 * memory until something is about to write there.
 */
import { CPU } from "../device/device.js";
import { KernelError } from "../../base/errors.js";
import * as frame from "../native/frame.js";
import { dtypeInfo } from "./dtype.js";
import { overlaps, view } from "./internals.js";
import { Layout } from "./layout.js";
import { keep } from "./scope.js";
import type { Storage } from "./storage.js";
import type { Tensor } from "./tensor.js";
import { copyOf } from "./transfer.js";

/** The snapshots that still share memory, by storage. Adopted storages may alias any other, so they have one key. */
export const sharing = new Map<Storage | "adopted", Set<Snapshot>>();
const keyOf = ({ storage }: Tensor) => (storage.isAdopted ? "adopted" : storage);

/** On the same device, or in host memory if the GPU is full. */
function copyAnywhere(tensor: Tensor): Tensor {
  try {
    return copyOf(tensor);
  } catch (error) {
    if (!(error instanceof KernelError && error.code === "OUT_OF_MEMORY")) throw error;
    return copyOf(tensor, tensor.layout.dtype, CPU);
  }
}

export class Snapshot {
  /** Called while a frame is being filled, before the call that will write `target`. */
  static beforeWrite(target: Tensor): void {
    const key = keyOf(target);
    for (const group of key === "adopted" ? sharing.values() : [sharing.get(key), sharing.get("adopted")]) {
      for (const snapshot of group ?? [])
        if (overlaps(snapshot.#tensor, target)) frame.suspend(() => snapshot.#detach());
    }
  }

  /** For work whose writes cannot be seen one by one, such as a graph's. */
  static detachAll(): void {
    for (const group of sharing.values()) for (const snapshot of group) snapshot.#detach();
  }

  #tensor: Tensor;
  #group: Set<Snapshot> | undefined;
  /**
   * Why the copy-on-write failed, if it did. The snapshot's reader gets this error, not the tensor's writer.
   */
  #failure: Error | undefined;

  constructor(tensor: Tensor) {
    this.#tensor = keep(view(tensor));
    const key = keyOf(tensor);
    sharing.set(key, (this.#group = (sharing.get(key) ?? new Set()).add(this)));
    // Another addon or thread can write to it at any time.
    if (tensor.storage.isExchanged) this.#detach();
  }

  get bytes(): number {
    return this.#tensor.layout.bytes;
  }

  /** Fills `target` with the row-major bytes from `start` on. */
  readBytes(start: number, target: Uint8Array): Promise<unknown> {
    if (!this.#tensor.isContiguous) this.#detach();
    if (this.#failure) throw this.#failure;
    const layout = Layout.of(this.#tensor.layout.device, dtypeInfo("uint8"), [target.length]);
    using part = view(this.#tensor, layout, start);
    return part.readInto(target);
  }

  /** A second call does nothing. */
  dispose(): void {
    if (this.#group?.delete(this) && this.#group.size === 0) sharing.delete(keyOf(this.#tensor));
    this.#tensor.dispose();
  }

  /** Moves the values to contiguous memory of the snapshot's own. */
  #detach(): void {
    let copy = this.#tensor;
    try {
      copy = keep(copyAnywhere(copy));
    } catch (error) {
      this.#failure ??= error as Error;
    }
    this.dispose();
    this.#tensor = copy;
  }
}
