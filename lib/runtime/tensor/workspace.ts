import type { DeviceName } from "../device/device.js";
import { native } from "../native/binding.js";
import { beginFrame } from "./internals.js";
import { keep } from "./scope.js";
import { Tensor } from "./tensor.js";

/**
 * Fixed memory for the temporary tensors of passes that run one after another. The caching allocator would keep
 * blocks of every size that some pass used, and each graph would have memory of its own.
 */
export class Workspace implements Disposable {
  readonly memory: Tensor;
  /** How many bytes at the start of the memory passes have overwritten. Whoever keeps data at its end resets this. */
  dirtyBytes = 0;

  constructor(bytes: number, device: DeviceName) {
    this.memory = keep(Tensor.empty([bytes], { dtype: "uint8", device }));
  }

  /**
   * Gives what `body` returns, and the bytes that it took. Its tensors and its kernels' scratch lie in the workspace,
   * as far as they fit, so the next pass overwrites them. A captured pass must be noted with `touch` on each replay.
   */
  run<Result>(body: () => Result): { result: Result; bytes: number } {
    beginFrame(this.memory, true);
    native().beginArena();
    let result: Result, bytes: number;
    try {
      result = body();
    } finally {
      this.touch((bytes = native().endArena(this.memory.layout.device)));
    }
    return { result, bytes };
  }

  touch(bytes: number): void {
    this.dirtyBytes = Math.max(this.dirtyBytes, bytes);
  }

  [Symbol.dispose](): void {
    this.memory.dispose();
  }
}
