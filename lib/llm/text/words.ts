/** Helpers for the loops over words, where a tokenizer spends its time. */

const CACHED_WORDS = 50_000;
/** V8 keeps a longer word as a slice, which would keep its whole prompt in memory. */
const LONGEST_CACHED_WORD = 12;

/** Caches the tokens of short words. */
export function remembering<Token>(encode: (word: string) => Token[]): typeof encode {
  const cache = new Map<string, Token[]>();
  return (word) => {
    if (word.length > LONGEST_CACHED_WORD) return encode(word);
    let tokens = cache.get(word);
    if (!tokens) {
      if (cache.size === CACHED_WORDS) cache.clear();
      cache.set(word, (tokens = encode(word)));
    }
    return tokens;
  };
}

/** Several times faster than `Array.prototype.flatMap`. */
export function flatMap(parts: string[], split: (part: string) => string[]): string[] {
  const all = [];
  for (const part of parts) for (const piece of split(part)) all.push(piece);
  return all;
}
