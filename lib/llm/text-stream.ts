/** Turns tokens into text as they come, holding back half a character or the start of a stop string. */
import type { Tokenizer } from "./tokenizer.js";

/** Enough to hold a character that is spelt a byte at a time, and what comes before it. */
const WINDOW = 6;
const REPLACEMENT = "\ufffd";

export class TextStream {
  /** Whether a stop string has come. The text ends just before it. */
  stopped = false;
  /** The latest tokens. A token's text depends on those before it. */
  readonly #window: number[];
  #held = "";

  constructor(
    private readonly tokenizer: Tokenizer,
    prompt: ArrayLike<number>,
    private readonly stops: readonly string[],
  ) {
    const last = Array.prototype.slice.call(prompt, -WINDOW) as number[];
    this.#window = last.filter((id) => tokenizer.isText(id));
  }

  /** The text that is certain once `id` has come. */
  push(id: number): string {
    if (!this.tokenizer.isText(id)) return "";
    const before = this.#wholeCharacters();
    this.#window.push(id);
    const added = this.#wholeCharacters().slice(before.length);
    if (this.#window.length > WINDOW) this.#window.shift();
    return this.#release(added, false);
  }

  /** What was held back, now that nothing follows. */
  end(): string {
    if (this.stopped) return "";
    return this.#release(this.tokenizer.decode(this.#window).endsWith(REPLACEMENT) ? REPLACEMENT : "", true);
  }

  /** The bytes of an unfinished character decode to one replacement character. */
  #wholeCharacters(): string {
    const text = this.tokenizer.decode(this.#window);
    return text.endsWith(REPLACEMENT) ? text.slice(0, -1) : text;
  }

  #release(added: string, isLast: boolean): string {
    const text = this.#held + added;
    let end = Math.min(...this.stops.map((stop) => text.indexOf(stop)).filter((index) => index >= 0));
    this.stopped = end < Infinity;
    if (!this.stopped && !isLast) {
      end = 0;
      while (end < text.length && !this.stops.some((stop) => stop.startsWith(text.slice(end)))) end++;
    }
    this.#held = text.slice(end);
    return text.slice(0, end);
  }
}
