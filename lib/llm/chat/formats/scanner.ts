/**
 * Reads text that arrives in pieces. Its methods are generators that yield whenever they need more, so a parser that
 * is written with `yield*` reads like one for a whole text, and cannot depend on where the pieces are cut.
 */

export type Reading<Result = void> = Generator<void, Result, void>;
export type Sink = (text: string) => void;

/** The text is not what the format needs, or it ends too soon. */
export class Malformed extends Error {}

/** How many characters at the end of `text` are the start of `mark`. */
function overlap(text: string, mark: string): number {
  let length = Math.min(text.length, mark.length - 1);
  while (!text.endsWith(mark.slice(0, length))) length--;
  return length;
}

export class Scanner {
  /** What has been read since the caller last emptied this. */
  taken = "";
  #rest = "";
  #hasEnded = false;

  add(text: string, isLast: boolean): void {
    this.#rest += text;
    this.#hasEnded = isLast;
  }

  #take(length: number): string {
    const text = this.#rest.slice(0, length);
    this.#rest = this.#rest.slice(length);
    this.taken += text;
    return text;
  }

  *isAtEnd(): Reading<boolean> {
    while (this.#rest === "" && !this.#hasEnded) yield;
    return this.#rest === "";
  }

  *sees(text: string): Reading<boolean> {
    while (this.#rest.length < text.length && text.startsWith(this.#rest) && !this.#hasEnded) yield;
    return this.#rest.startsWith(text);
  }

  /** Reads `text` if it comes next. */
  *skips(text: string): Reading<boolean> {
    const isNext = yield* this.sees(text);
    if (isNext) this.#take(text.length);
    return isNext;
  }

  *space(): Reading<string> {
    let space = "";
    do space += this.#take(this.#rest.length - this.#rest.trimStart().length);
    while (this.#rest === "" && !(yield* this.isAtEnd()));
    return space;
  }

  /** Reads any whitespace, and then `text` if it comes next. */
  *finds(text: string): Reading<boolean> {
    yield* this.space();
    return yield* this.skips(text);
  }

  *expect(text: string): Reading {
    if (!(yield* this.finds(text))) throw new Malformed();
  }

  /** Passes on the text before the first of `marks`, and reads that too. False if the text ends first. */
  *through(marks: readonly string[], sink: Sink): Reading<boolean> {
    for (; ; yield) {
      const found = marks.map((mark) => ({ mark, at: this.#rest.indexOf(mark) })).filter(({ at }) => at >= 0);
      const [first] = found.sort((a, b) => a.at - b.at);
      const held = this.#hasEnded ? 0 : Math.max(0, ...marks.map((mark) => overlap(this.#rest, mark)));
      sink(this.#take(first?.at ?? this.#rest.length - held));
      if (first) this.#take(first.mark.length);
      if (first || this.#hasEnded) return first !== undefined;
    }
  }

  /** The text before the first of `marks`, one of which must come. */
  *before(marks: readonly string[], sink?: Sink): Reading<string> {
    let text = "";
    if (!(yield* this.through(marks, (piece) => ((text += piece), sink?.(piece))))) throw new Malformed();
    return text;
  }

  /** Finds where a JSON value ends, without checking it. */
  *json(sink?: Sink): Reading<string> {
    yield* this.space();
    let [text, depth, inString, isEscaped, isDone] = ["", 0, false, false, false];
    while (!isDone) {
      if (yield* this.isAtEnd()) throw new Malformed();
      let length = 0;
      for (; !isDone && length < this.#rest.length; length++) {
        const character = this.#rest[length]!;
        const endsScalar = !inString && depth === 0 && /[\s,\]}]/.test(character);
        // Giving up at a tag or a line break keeps a call that lacks a brace or a quote from swallowing the next one.
        isDone = endsScalar || character === (inString ? "\n" : "<");
        if (isDone) break;
        if (isEscaped) isEscaped = false;
        else if (inString && character === "\\") isEscaped = true;
        else if (character === '"') inString = !inString;
        else if (!inString) depth += Number("[{".includes(character)) - Number("]}".includes(character));
        isDone = !inString && depth === 0 && '"]}'.includes(character);
      }
      const piece = this.#take(length);
      text += piece;
      sink?.(piece);
    }
    return text;
  }
}

/** Undefined for text that is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
