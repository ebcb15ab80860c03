import { native } from "../native/binding.js";

const MAX_SPARE = 1024;
const spare: Storage[] = [];

// Native code frees the memory of collected storages when asked, so ask after each collection.
const afterCollection = new FinalizationRegistry<void>(() => {
  native().sweep();
  afterCollection.register({});
});
let watching = false;

/**
 * Memory shared by a tensor and its views. Native code holds it in a slot that weakly references this
 * object. Making that reference is slow, so released storages are used again.
 */
export class Storage {
  readonly slot = native().track(this);
  references = 0;
  /** The address modulo 64. Only memory from another addon has any. */
  misalignment = 0;

  /** One with an empty slot. */
  static take(): Storage {
    return spare.pop() ?? new Storage();
  }

  private constructor() {
    if (!watching) afterCollection.register({});
    watching = true;
  }

  release(): void {
    if (--this.references > 0) return;
    native().release(this.slot);
    this.misalignment = 0;
    if (spare.length < MAX_SPARE) spare.push(this);
  }
}
