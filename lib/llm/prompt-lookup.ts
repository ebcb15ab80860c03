import type { Drafter } from "./speculation.js";

/** A draft needs the last this many tokens to have come before. */
const MIN_MATCH = 3;
/** These bound the work for each token. */
const MAX_MATCH = 32;
const MAX_CANDIDATES = 16;

/** Guesses that the text goes on as it did after the longest earlier match of its end. */
export class PromptLookup implements Drafter {
  /** A run of `MIN_MATCH` tokens is known by where it ends. This has the latest with each hash. */
  readonly #latest = new Map<number, number>();
  /** For each run, the one before it with the same hash, or 0. */
  readonly #previous: number[] = [];

  propose(tokens: readonly number[], count: number): number[] {
    this.#index(tokens);
    let [source, longest] = [0, MIN_MATCH - 1];
    let end = this.#previous[tokens.length] ?? 0;
    for (let tries = 0; end > 0 && tries < MAX_CANDIDATES; tries++, end = this.#previous[end]!) {
      let length = 0;
      while (length < MAX_MATCH && tokens[end - 1 - length] === tokens[tokens.length - 1 - length]) length++;
      if (length > longest) [source, longest] = [end, length];
    }
    // A copy that reaches the end of the text goes on to copy itself.
    const period = tokens.length - source;
    return source > 0 ? Array.from({ length: count }, (_, index) => tokens[source + (index % period)]!) : [];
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
