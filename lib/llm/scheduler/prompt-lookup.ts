import type { Draft, Drafter } from "./speculation.js";

/**
 * The shortest n-gram match that starts a draft. For `COPYING_TOKENS` after an accepted copy, `MIN_MATCH` is enough.
 */
const FIRST_MATCH = 5;
const MIN_MATCH = 3;
const COPYING_TOKENS = 64;
/** These bound the work for each token. */
const MAX_MATCH = 32;
const MAX_CANDIDATES = 16;
/** A copy may resume after an edit that replaces up to this many tokens with up to this many others. */
const MAX_EDIT = 16;

/** Prompt lookup decoding: finds the longest earlier match of the text's last tokens, and drafts what followed it. */
export class PromptLookup implements Drafter {
  /** For each hash of an n-gram of `MIN_MATCH` tokens, the position where its latest occurrence ends. */
  readonly #latest = new Map<number, number>();
  /** For each such position, the end of the previous n-gram with the same hash, or 0. */
  readonly #previous: number[] = [];
  /** Where the last draft starts in the text, and where the tokens that it copied start. */
  #drafted: { at: number; source: number } | undefined;
  /** Where the text last diverged from a copy, and the matching position in the copy's source. */
  #broken = { at: -Infinity, source: 0 };
  /** How many tokens of the last draft were right. */
  #copied = 0;

  /** A draft has at most `firstLength` tokens, and two more for each that was right in the last one. */
  constructor(private readonly firstLength = Infinity) {}

  hasGuess(tokens: readonly number[]): boolean {
    return this.#find(tokens) > 0;
  }

  propose(tokens: readonly number[], count: number): Draft {
    const source = this.#find(tokens);
    this.#drafted = { at: tokens.length, source };
    // If the source runs into the end of the text, the draft repeats with that period.
    const period = tokens.length - source;
    const length = Math.min(count, this.firstLength + 2 * this.#copied);
    return {
      guesses: Array.from({ length }, (_, index) => tokens[source + (index % period)]!),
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
    // Just after an edit, a one-token match is enough if it lies near where the copy broke off.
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
    this.#copied = copied;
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
