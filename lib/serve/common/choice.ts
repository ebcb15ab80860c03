/** The one stream of events that every dialect's reply is written from. */
import type {
  ChatGeneration,
  ChatSummary,
  ChatToken,
  Generation,
  Summary,
  Logprobs,
} from "../../llm/index.js";
import type { ApiError } from "./api-error.js";

/** A run of an answer that is all of one kind. A call's `text` is the JSON of its arguments. */
export type Part = { readonly index: number; text: string; readonly logprobs: Logprobs[] } & PartKind;

type PartKind =
  | { readonly kind: "text" | "reasoning" }
  | { readonly kind: "call"; readonly id: string; readonly name: string; readonly callIndex: number };

export type CallPart = Extract<Part, { kind: "call" }>;

/** A stream is `begin`; for each choice, `open`, `grow`… and `close` for each part, then `finish`; and `end` or `fail`. */
export type AnswerEvent =
  | { readonly type: "begin" }
  | { readonly type: "open" | "close"; readonly choice: Choice; readonly part: Part }
  | {
      readonly type: "grow";
      readonly choice: Choice;
      readonly part: Part;
      text: string;
      readonly logprobs: Logprobs[];
    }
  | { readonly type: "finish"; readonly choice: Choice; readonly logprobs: Logprobs[] }
  | { readonly type: "end"; readonly choices: readonly Choice[] }
  | { readonly type: "fail"; readonly error: ApiError };

export interface EventSink {
  push(event: AnswerEvent): void;
}

/** One answer to one prompt. It sorts the model's tokens into parts, and reports each change to `sink`. */
export class Choice {
  readonly parts: Part[] = [];
  /** Of every generated token, if the request asks for them. */
  readonly logprobs: Logprobs[] = [];
  /** Set once the answer has been read. */
  summary!: Summary & Partial<ChatSummary>;
  /** How many of `logprobs` belong to a part. A token with no text of its own goes with the next that has some. */
  #placed = 0;

  constructor(
    readonly index: number,
    /** Which of the request's prompts this answers. */
    readonly prompt: number,
    private readonly generation: Generation | ChatGeneration,
    private readonly sink?: EventSink,
    /** How many tokens compression took out of the prompt. */
    readonly droppedTokens = 0,
  ) {}

  get promptLogprobs(): readonly Logprobs[] | undefined {
    return this.generation.promptLogprobs;
  }

  /** Generates the answer. `onToken` is called for each token. */
  async read(onToken: () => void): Promise<void> {
    for await (const token of this.generation) {
      this.#add(token);
      onToken();
    }
    this.summary = this.generation.summary!;
    this.#close();
    this.sink?.push({ type: "finish", choice: this, logprobs: this.logprobs.slice(this.#placed) });
  }

  textOf(kind: Part["kind"]): string {
    return this.parts.map((part) => (part.kind === kind ? part.text : "")).join("");
  }

  #add({ reasoning, text, toolCall, logprobs }: ChatToken): void {
    if (logprobs) this.logprobs.push(logprobs);
    if (reasoning) this.#grow(this.#partOf("reasoning"), reasoning);
    if (text) this.#grow(this.#partOf("text"), text);
    if (!toolCall) return;
    const { id, name, index: callIndex } = toolCall;
    if (name !== undefined) this.#open({ kind: "call", id: id!, name, callIndex });
    if (toolCall.arguments) this.#grow(this.parts.at(-1)!, toolCall.arguments);
  }

  #partOf(kind: "text" | "reasoning"): Part {
    const last = this.parts.at(-1);
    return last?.kind === kind ? last : this.#open({ kind });
  }

  #open(kind: PartKind): Part {
    this.#close();
    const part = { ...kind, index: this.parts.length, text: "", logprobs: [] };
    this.parts.push(part);
    this.sink?.push({ type: "open", choice: this, part });
    return part;
  }

  #grow(part: Part, text: string): void {
    const logprobs = this.logprobs.slice(this.#placed);
    this.#placed = this.logprobs.length;
    part.text += text;
    part.logprobs.push(...logprobs);
    this.sink?.push({ type: "grow", choice: this, part, text, logprobs });
  }

  #close(): void {
    const part = this.parts.at(-1);
    if (part) this.sink?.push({ type: "close", choice: this, part });
  }
}

/** The token counts of a request. A prompt counts once, however many answers it has. */
export function usageOf(choices: readonly Choice[]) {
  const usage = { prompt: 0, cached: 0, dropped: 0, generated: 0, reasoning: 0 };
  for (const { index, prompt, summary, droppedTokens } of choices) {
    usage.generated += summary.generatedTokens;
    usage.reasoning += summary.reasoningTokens ?? 0;
    if (choices[index - 1]?.prompt === prompt) continue;
    usage.prompt += summary.promptTokens;
    usage.cached += summary.reusedTokens;
    usage.dropped += droppedTokens;
  }
  return usage;
}
