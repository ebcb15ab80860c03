/**
 * Enforces a string's `maxLength` by counting, beside the grammar. A grammar would need a state for each length, and
 * the engine tries the whole vocabulary in each state: seconds of compiling for a limit of 100.
 *
 * Instead, the rule for a string with a limit also accepts a "probe": a made-up token that stands for that limit.
 * A mask that allows the probe shows that the answer is inside such a string. Tokens that would overrun it are then
 * taken out of the mask. At the limit the engine is given the probe, which leads to the rules that end the string.
 */
import { maskOf } from "./masks.js";

export const MAX_PROBES = 63;
/** Shorter limits are written into the grammar. */
export const SHORTEST_PROBED = 8;

/** Two control characters. Index `MAX_PROBES` is in no grammar, so only free text, which accepts anything, allows it. */
export const probeText = (index: number): string => String.fromCharCode(14 + (index >> 3), 14 + (index & 7));
export const isProbeByte = (byte: number): boolean => byte >= 14 && byte < 22;

const [QUOTE, BACKSLASH, LETTER_U] = Buffer.from('"\\u');
const AFTER_BACKSLASH = -1;

/** Counts the characters since the last quote that was not escaped. */
export class StringCursor {
  length = 0;
  #bytesToCome = 0;

  /** `escape` is `AFTER_BACKSLASH`, or the number of hex digits that a `\u` still needs. */
  constructor(public escape = 0) {}

  get isInsideCharacter(): boolean {
    return this.escape !== 0 || this.#bytesToCome > 0;
  }

  /** Gives the length at each quote. */
  read(bytes: Uint8Array): number[] {
    const lengths = [];
    for (const byte of bytes) {
      if (this.escape === AFTER_BACKSLASH) this.escape = byte === LETTER_U ? 4 : 0;
      else if (byte === QUOTE) {
        lengths.push(this.length);
        this.length = this.escape = 0;
      } else if (this.escape > 0) this.escape--;
      else {
        if (byte === BACKSLASH) this.escape = AFTER_BACKSLASH;
        const continuesCharacter = (byte & 0xc0) === 0x80;
        if (!continuesCharacter) this.length++;
        // A UTF-8 character starts with as many set bits as it has bytes.
        this.#bytesToCome = continuesCharacter ? this.#bytesToCome - 1 : Math.clz32(~(byte << 24)) - 1;
      }
    }
    return lengths;
  }
}

/** The masks of the tokens that fit in what is left of a string. */
export class FittingTokens {
  /** For each state of escape, the room that each token needs. */
  readonly #needs = new Map<number, Float32Array>();
  readonly #masks = new Map<string, Int32Array>();
  readonly #longest: number;

  constructor(private readonly tokens: readonly Uint8Array[]) {
    this.#longest = tokens.reduce((most, { length }) => Math.max(most, length), 0);
  }

  /** A token that opens a string comes before any probe shows, so it never fits if it could overrun the shortest limit. */
  mask(room: number, escape: number): Int32Array {
    room = Math.min(room, this.#longest);
    const key = `${room} ${escape}`;
    if (!this.#needs.has(escape)) {
      const needs = Float32Array.from(this.tokens, (bytes) => {
        const cursor = new StringCursor(escape);
        const atQuotes = cursor.read(bytes);
        if (atQuotes.length === 0) return cursor.length;
        const [first, ...later] = [...atQuotes, cursor.length];
        return later.some((length) => length > SHORTEST_PROBED) ? Infinity : first;
      });
      this.#needs.set(escape, needs);
    }
    const needs = this.#needs.get(escape)!;
    if (!this.#masks.has(key))
      this.#masks.set(
        key,
        maskOf(needs.length, (id) => needs[id]! <= room),
      );
    return this.#masks.get(key)!;
  }
}
