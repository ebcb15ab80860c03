// Copies, casts and fills launch built-in kernels, whose code this module supplies to the addon.
import "../device/builtin-code.js";
import { native } from "../native/binding.js";

const MAX_SPARE = 1024;
const spare: Storage[] = [];

// Native code frees the memory of garbage-collected storages only in `sweep`, so call it after each
// collection.
const afterCollection = new FinalizationRegistry<void>(() => {
  native().sweep();
  afterCollection.register({});
});
let watching = false;

/**
 * Memory shared by a tensor and its views. Native code holds it in a slot that has a weak reference to this
 * object, and frees it once this object is garbage. Making that reference is slow, so released objects are pooled.
 */
export class Storage {
  readonly slot = native().track(this);
  references = 0;
  /** Whether native code handed the memory over. Then it may be another storage's too, and may be misaligned. */
  isAdopted = false;
  /** Whether another addon or thread has the memory too. */
  isExchanged = false;
  #address: number | undefined;

  /** A storage whose slot is empty. */
  static take(): Storage {
    return spare.pop() ?? new Storage();
  }

  private constructor() {
    if (!watching) afterCollection.register({});
    watching = true;
  }

  get address(): number {
    return (this.#address ??= native().address(this.slot));
  }

  /** Takes the memory of the tensor that native code is returning. */
  adopt(): void {
    this.#address = native().adopt(this.slot);
    this.isAdopted = true;
  }

  release(): void {
    if (--this.references > 0) return;
    native().release(this.slot);
    this.isAdopted = this.isExchanged = false;
    this.#address = undefined;
    if (spare.length < MAX_SPARE) spare.push(this);
  }
}
