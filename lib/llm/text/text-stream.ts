/** Turns tokens into text as they arrive, holding back an unfinished character or the start of a stop string. */
import type { Tokenizer } from "./tokenizer.js";

/** Tokens decoded together: enough for a character that is spelt a byte at a time, and for what comes before it. */
const WINDOW = 6;
const REPLACEMENT = "\ufffd";

/** Searches a stream for stop strings. Positions count the characters of the answer's visible text. */
class StopFinder {
  /** Where the first stop string starts, once one is complete. */
  found = Infinity;
  match: string | undefined;
  /** The end of the stream that may yet become a stop string, and the position of each of its characters. */
  #tail = "";
  #positions: number[] = [];

  constructor(private readonly stops: readonly string[]) {}

  /** Where a stop string may have started. Text from there on is held back. */
  get suspected(): number {
    return this.#positions[0] ?? Infinity;
  }

  /** Adds text that starts at `position`. Text that is not visible, a control token's spelling, takes no room. */
  push(added: string, position: number, isVisible: boolean): void {
    const { stops } = this;
    if (stops.length === 0) return;
    const text = this.#tail + added;
    for (let i = 0; i < added.length; i++) this.#positions.push(isVisible ? position + i : position);
    for (const stop of stops) {
      const at = this.#positions[text.indexOf(stop)] ?? Infinity;
      if (at < this.found) [this.found, this.match] = [at, stop];
    }
    let start = 0;
    while (start < text.length && !stops.some((stop) => stop.startsWith(text.slice(start)))) start++;
    this.#tail = text.slice(start);
    this.#positions.splice(0, start);
  }
}

export class TextStream {
  /** The stop string, once one has come. The text ends just before it. */
  stopString: string | undefined;
  /** The latest tokens. A token's text depends on those before it. */
  readonly #window: number[];
  /** Ordinary stop strings see only the visible text, so that "user" does not match inside `<|user|>`. */
  readonly #inText: StopFinder;
  /** Stop strings that spell out a control token see control tokens too. */
  readonly #withControlTokens: StopFinder;
  #released = 0;
  #held = "";

  constructor(
    private readonly tokenizer: Tokenizer,
    prompt: ArrayLike<number>,
    stops: readonly string[],
    /** The control tokens whose spelling counts as text. */
    private readonly spelt: readonly number[] = [],
  ) {
    const last = Array.prototype.slice.call(prompt, -WINDOW) as number[];
    this.#window = last.filter((id) => tokenizer.isText(id));
    const hasControlToken = (stop: string) =>
      [...tokenizer.controlTokens.values()].some((spelling) => stop.includes(spelling));
    this.#inText = new StopFinder(stops);
    this.#withControlTokens = new StopFinder(stops.filter(hasControlToken));
  }

  get stopped(): boolean {
    return this.stopString !== undefined;
  }

  /** The text that is certain once `id` has come. Control tokens and stop tokens have no text of their own. */
  push(id: number, isStopToken = false): string {
    const spelling = this.tokenizer.controlTokens.get(id);
    if (spelling !== undefined) {
      if (this.spelt.includes(id) && !isStopToken) return this.#release(spelling, false);
      this.#withControlTokens.push(spelling, this.#released + this.#held.length, false);
      return this.#release("", false);
    }
    if (isStopToken || !this.tokenizer.isText(id)) return "";
    const added = this.#textAddedBy(id);
    if (this.#window.push(id) > WINDOW) this.#window.shift();
    return this.#release(added, false);
  }

  /** What was held back, now that nothing follows. */
  end(): string {
    if (this.stopped) return "";
    return this.#release(this.tokenizer.decode(this.#window).endsWith(REPLACEMENT) ? REPLACEMENT : "", true);
  }

  /** Decoding takes longer than all the rest of a step's work for a sequence, so it is kept for split characters. */
  #textAddedBy(id: number): string {
    const { tokenizer } = this;
    const last = this.#window.at(-1);
    const piece =
      last !== undefined && tokenizer.pieceOf(last) !== undefined ? tokenizer.pieceOf(id) : undefined;
    return (
      piece ?? this.#wholeCharacters([...this.#window, id]).slice(this.#wholeCharacters(this.#window).length)
    );
  }

  /** The tokens' text without an unfinished last character, which decodes to one replacement character. */
  #wholeCharacters(ids: readonly number[]): string {
    const text = this.tokenizer.decode(ids);
    return text.endsWith(REPLACEMENT) ? text.slice(0, -1) : text;
  }

  #release(added: string, isLast: boolean): string {
    const [plain, control] = [this.#inText, this.#withControlTokens];
    for (const finder of [plain, control]) finder.push(added, this.#released + this.#held.length, true);
    const found = Math.min(plain.found, control.found);
    this.stopString = (plain.found === found ? plain : control).match;
    const end = this.stopped || isLast ? found : Math.min(plain.suspected, control.suspected);
    const text = this.#held + added;
    const certain = text.slice(0, end - this.#released);
    this.#held = text.slice(certain.length);
    this.#released += certain.length;
    return certain;
  }
}
