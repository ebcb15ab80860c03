/** Takes an answer's text apart, as it arrives, into reasoning, text and tool calls. */
import { randomBytes } from "node:crypto";
import { isPlainObject } from "../../base/arguments.js";
import type { ToolCallPiece } from "./events.js";
import type { CallSink } from "./formats/format.js";
import { CALL_FORMATS } from "./formats/index.js";
import { Malformed, parseJson, Scanner, type Reading } from "./formats/scanner.js";
import type { AnswerPlan, CallPlan, ReasoningPlan } from "./plan.js";

export type Part = { reasoning: string } | { text: string } | { toolCall: ToolCallPiece };

export class AnswerParser {
  /** At the `start`, it is not yet known whether the model will reason. */
  phase: "start" | "reasoning" | "answer" = "start";
  /** Whether the answer has reasoning, even if that is empty. */
  hasReasoned = false;
  completeCalls = 0;
  /** Whether a call whose pieces were passed on never came to its end. */
  hasBrokenCall = false;
  readonly #scanner = new Scanner();
  readonly #reading: Reading;
  readonly #parts: Part[] = [];
  /** Whitespace is held back until more follows, because that beside a tag belongs to the format. */
  #space = "";
  #hasText = false;
  #endsInCall = false;
  #calls = 0;

  constructor(plan: AnswerPlan) {
    this.#reading = this.#read(plan);
    this.#reading.next();
  }

  /** The parts that are certain once `text` has come. */
  push(text: string, isLast = false): Part[] {
    this.#scanner.add(text, isLast);
    this.#reading.next();
    return this.#parts.splice(0);
  }

  *#read({ reasoning, calls }: AnswerPlan): Reading {
    if (reasoning) yield* this.#readReasoning(reasoning);
    this.phase = "answer";
    if (calls) yield* this.#readCalls(calls);
    yield* this.#scanner.through([], (text) => this.#writeText(text, calls !== undefined));
    if (this.#space && !this.#endsInCall) this.#parts.push({ text: this.#space });
  }

  *#readReasoning({ open, close, isOpen }: ReasoningPlan): Reading {
    const scanner = this.#scanner;
    if (!isOpen) this.#space = yield* scanner.space();
    if (!isOpen && !(yield* scanner.skips(open))) return;
    this.phase = "reasoning";
    this.hasReasoned = true;
    this.#space = "";
    yield* scanner.space();
    yield* scanner.through([close], (text) => {
      const reasoning = this.#withoutLastSpace(text);
      if (reasoning) this.#parts.push({ reasoning });
    });
    this.phase = "answer";
    this.#space = "";
    yield* scanner.space();
  }

  #withoutLastSpace(text: string): string {
    const kept = text.trimEnd();
    const certain = kept && this.#space + kept;
    this.#space = kept ? text.slice(kept.length) : this.#space + text;
    return certain;
  }

  #writeText(piece: string, holdsSpace = true): void {
    const text = holdsSpace ? this.#withoutLastSpace(piece) : this.#space + piece;
    if (!holdsSpace) this.#space = "";
    if (!text) return;
    this.#parts.push({ text });
    [this.#hasText, this.#endsInCall] = [true, false];
  }

  /** Reads up to where no more calls can come. */
  *#readCalls(plan: CallPlan): Reading {
    const scanner = this.#scanner;
    const { opening } = CALL_FORMATS[plan.format];
    if (plan.mayFollowText && opening) {
      while (yield* scanner.through([opening], (text) => this.#writeText(text))) yield* this.#readCall(plan);
      return;
    }
    this.#writeText(yield* scanner.space());
    while (!this.#hasText && (yield* opening ? scanner.skips(opening) : scanner.sees("{")))
      yield* this.#readCall(plan);
  }

  /** Reads what follows an opening. Whatever proves not to be a call becomes text. */
  *#readCall({ format, tools, isConstrained }: CallPlan): Reading {
    const scanner = this.#scanner;
    let [name, text, isPassedOn] = ["", "", false];
    const passOn = (piece: string) => {
      const first = !isPassedOn && { id: `call_${randomBytes(12).toString("hex")}`, name };
      if (first) this.#calls++;
      if (!this.#hasText) this.#space = "";
      this.#parts.push({ toolCall: { index: this.#calls - 1, ...first, arguments: piece } });
      isPassedOn = this.#endsInCall = true;
    };
    const calls: CallSink = {
      open(called) {
        if (!tools.has(called)) throw new Malformed();
        [name, text] = [called, ""];
        return tools.get(name);
      },
      write(piece) {
        text += piece;
        if (isConstrained && piece) passOn(piece);
      },
      close: () => {
        if (!isPlainObject(parseJson(text))) throw new Malformed();
        if (!isPassedOn) passOn(text);
        this.completeCalls++;
        [isPassedOn, scanner.taken] = [false, ""];
      },
    };
    scanner.taken = CALL_FORMATS[format].opening;
    try {
      yield* CALL_FORMATS[format].read(scanner, calls);
      yield* scanner.space();
    } catch (error) {
      if (!(error instanceof Malformed)) throw error;
      this.hasBrokenCall ||= isPassedOn;
      // A call that `maxTokens` cut short has already been passed on, as far as it went.
      const unread = scanner.taken;
      if (!isPassedOn || !(yield* scanner.isAtEnd())) this.#writeText(unread);
    }
  }
}
