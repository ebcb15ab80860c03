/** Folds a number into a hash. The result is a small integer, which V8 keeps unboxed. */
export const mixHash = (hash: number, value: number): number => Math.imul(hash ^ value, 0x9e3779b1) >>> 2;

const HASH_BITS = 30;

/**
 * A bounded cache for the call path, where building a string key for a `Map` would take longer than the call.
 * The caller hashes its key with `mixHash`, and compares it with each entry of the bucket. A full cache is
 * emptied.
 */
export class HashCache<Entry> {
  #buckets: Entry[][] = [[]];
  #shift = HASH_BITS;
  #hashes = new Map<Entry, number>();

  constructor(private readonly capacity: number) {}

  /** The entries with this hash, and perhaps a few others. */
  bucket(hash: number): readonly Entry[] {
    return this.#buckets[hash >>> this.#shift]!;
  }

  add(hash: number, entry: Entry): void {
    if (this.#hashes.size >= this.capacity) {
      this.#hashes.clear();
      this.#rehash(this.#buckets.length);
    } else if (this.#hashes.size >= this.#buckets.length / 2) {
      this.#rehash(this.#buckets.length * 2);
    }
    this.#hashes.set(entry, hash);
    this.#buckets[hash >>> this.#shift]!.push(entry);
  }

  #rehash(count: number): void {
    this.#buckets = Array.from({ length: count }, () => []);
    // The high bits of a multiplicative hash are the well-mixed ones.
    this.#shift = HASH_BITS - Math.log2(count);
    for (const [entry, hash] of this.#hashes) this.#buckets[hash >>> this.#shift]!.push(entry);
  }
}
