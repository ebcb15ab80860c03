/** Sends an answer's events to a client, as server-sent events. */
import type { ServerResponse } from "node:http";
import type { AnswerEvent, Choice, EventSink } from "./common/choice.js";
import type { Reply } from "./common/request.js";

/**
 * The least time between two writes to one client, which is about a screen's frame. A GPU makes tokens faster than a
 * socket takes writes or a client parses events, so the tokens of this interval go out together, as one event. The first
 * and the last token never wait.
 */
const WRITE_INTERVAL_MS = 16;

const HEADERS = {
  "Content-Type": "text/event-stream; charset=utf-8",
  "Cache-Control": "no-cache",
  // Without this, nginx buffers the events.
  "X-Accel-Buffering": "no",
};

/**
 * There is no backpressure: the context bounds an answer's size, and the model has other requests to run. The headers
 * are sent with the first event, so that an earlier failure still gets its own HTTP status.
 */
export class EventStream implements EventSink {
  #waiting: AnswerEvent[] = [{ type: "begin" }];
  /** The waiting event that each choice's next text can be added to. */
  readonly #growing = new Map<Choice, Extract<AnswerEvent, { type: "grow" }>>();
  #isScheduled = false;
  #lastWrite = -Infinity;

  constructor(
    private readonly response: ServerResponse,
    private readonly reply: Reply,
  ) {}

  /** Whether any event has been pushed. From then on, a failure can only be told as an event. */
  get hasStarted(): boolean {
    return this.#isScheduled || this.response.headersSent;
  }

  push(event: AnswerEvent): void {
    if (event.type === "grow") {
      const earlier = this.#growing.get(event.choice);
      if (earlier?.part === event.part) {
        earlier.text += event.text;
        earlier.logprobs.push(...event.logprobs);
        return;
      }
      this.#growing.set(event.choice, event);
    }
    this.#waiting.push(event);
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    const wait = this.#lastWrite + WRITE_INTERVAL_MS - performance.now();
    // The next tick comes after the promises that deliver the other tokens of the same step.
    if (wait > 0) setTimeout(this.#write, Math.ceil(wait));
    else process.nextTick(this.#write);
  }

  end(last: AnswerEvent): void {
    this.#waiting.push(last);
    this.response.end(this.#takeWaiting());
  }

  readonly #write = () => {
    this.#isScheduled = false;
    this.#lastWrite = performance.now();
    if (!this.response.writableEnded) this.response.write(this.#takeWaiting());
  };

  #takeWaiting(): string {
    if (!this.response.headersSent) this.response.writeHead(200, HEADERS);
    let text = "";
    for (const event of this.#waiting) text += this.reply.events(event);
    this.#waiting = [];
    this.#growing.clear();
    return text;
  }
}
