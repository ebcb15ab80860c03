import type { Draft, Drafter } from "./speculation.js";

/** A draft needs the last this many tokens to have come before, or fewer for a while after a copy. */
const FIRST_MATCH = 5;
const MIN_MATCH = 3;
const COPYING_TOKENS = 64;
/** These bound the work for each token. */
const MAX_MATCH = 32;
const MAX_CANDIDATES = 16;
/** A copy of `MIN_MATCH` tokens may go on after an edit: up to this many new tokens, in place of up to as many old ones. */
const MAX_EDIT = 16;

/** Guesses that the text goes on as it did after the longest earlier match of its end. */
export class PromptLookup implements Drafter {
  /** A run of `MIN_MATCH` tokens is known by where it ends. This has the latest with each hash. */
  readonly #latest = new Map<number, number>();
  /** For each run, the one before it with the same hash, or 0. */
  readonly #previous: number[] = [];
  /** The last draft's place in the text, and that of what it copied. */
  #drafted: { at: number; source: number } | undefined;
  /** The same for where a copy last broke off. */
  #broken = { at: -Infinity, source: 0 };

  hasGuess(tokens: readonly number[]): boolean {
    return this.#find(tokens) > 0;
  }

  propose(tokens: readonly number[], count: number): Draft {
    const source = this.#find(tokens);
    this.#drafted = { at: tokens.length, source };
    // A copy that reaches the end of the text goes on to copy itself.
    const period = tokens.length - source;
    return {
      guesses: Array.from({ length: count }, (_, index) => tokens[source + (index % period)]!),
      cost: 0,
    };
  }

  /** Where the best match ends, or 0. */
  #find(tokens: readonly number[]): number {
    this.#index(tokens);
    this.#noteBreak(tokens);
    const sinceCopy = tokens.length - this.#broken.at;
    let [source, best] = [0, (sinceCopy <= COPYING_TOKENS ? MIN_MATCH : FIRST_MATCH) - 1];
    const consider = (end: number, bonus: number) => {
      let length = 0;
      while (length < MAX_MATCH && tokens[end - 1 - length] === tokens[tokens.length - 1 - length]) length++;
      if (length + bonus > best) [source, best] = [end, length + bonus];
    };
    // Just after an edit, and near it, one token is match enough.
    if (sinceCopy <= MAX_EDIT) {
      const limit = Math.min(tokens.length, this.#broken.source + MAX_EDIT);
      for (let end = this.#broken.source; end < limit; end++) consider(end, MIN_MATCH - 1);
    }
    let end = this.#previous[tokens.length] ?? 0;
    for (let tries = 0; end > 0 && tries < MAX_CANDIDATES; tries++, end = this.#previous[end]!)
      consider(end, 0);
    return source;
  }

  #noteBreak(tokens: readonly number[]): void {
    if (!this.#drafted) return;
    const { at, source } = this.#drafted;
    let copied = 0;
    while (tokens[at + copied] === tokens[source + copied]) copied++;
    if (copied >= MIN_MATCH) this.#broken = { at: at + copied, source: source + copied };
    this.#drafted = undefined;
  }

  #index(tokens: readonly number[]): void {
    for (let end = this.#previous.length; end <= tokens.length; end++) {
      let hash = 0;
      // Thirty bits stay a small integer, which a Map is fastest with.
      for (let at = end - MIN_MATCH; at < end; at++)
        hash = Math.imul(hash ^ (tokens[at] ?? 0), 0x9e3779b1) >>> 2;
      this.#previous.push(this.#latest.get(hash) ?? 0);
      this.#latest.set(hash, end);
    }
  }
}
