export const NONE = -1;

/** A map from pairs of integers to an integer that is not negative, with open addressing. */
export class PairTable {
  /** Left key, right key and value, for each slot. */
  #slots!: Int32Array;
  #shift!: number;
  #count = 0;

  /** It holds `expected` pairs without growing. */
  constructor(expected: number) {
    this.#allocate(expected);
  }

  #allocate(count: number): void {
    this.#shift = Math.clz32(2 * count + 1);
    this.#slots = new Int32Array(3 * 2 ** (32 - this.#shift)).fill(NONE);
    this.#count = 0;
  }

  #find(left: number, right: number): number {
    const slots = this.#slots;
    let at = 3 * (Math.imul(Math.imul(left, 0x85ebca6b) ^ right, 0x9e3779b1) >>> this.#shift);
    while (slots[at + 2] !== NONE && (slots[at] !== left || slots[at + 1] !== right))
      at = (at + 3) % slots.length;
    return at;
  }

  set(left: number, right: number, value: number): void {
    // At most half of the slots are in use.
    if (6 * this.#count >= this.#slots.length) this.#grow();
    const at = this.#find(left, right);
    if (this.#slots[at + 2] === NONE) this.#count++;
    this.#slots[at] = left;
    this.#slots[at + 1] = right;
    this.#slots[at + 2] = value;
  }

  #grow(): void {
    const old = this.#slots;
    this.#allocate(this.#count);
    for (let at = 0; at < old.length; at += 3) {
      if (old[at + 2] !== NONE) this.set(old[at]!, old[at + 1]!, old[at + 2]!);
    }
  }

  /** `NONE` for a pair that has no value. */
  get(left: number, right: number): number {
    return this.#slots[this.#find(left, right) + 2]!;
  }
}
