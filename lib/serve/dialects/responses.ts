/** OpenAI's `/v1/responses`. Each part of the answer is one output item. */
import { usageOf, type AnswerEvent, type Choice, type Part } from "../common/choice.js";
import {
  namedEvent,
  randomId,
  unixTime,
  type Dialect,
  type Reply,
  type ReplyContext,
} from "../common/request.js";
import { chatLogprobsOf } from "./logprobs.js";
import { parseResponsesRequest, type ResponsesExtra } from "./responses-request.js";

/**
 * How each kind of part is streamed. Reasoning goes out as the item's summary, in full, because clients show the summary
 * and some read nothing else.
 */
const KINDS = {
  text: { idPrefix: "msg", stream: "output_text", holder: "content_part", place: { content_index: 0 } },
  reasoning: {
    idPrefix: "rs",
    stream: "reasoning_summary_text",
    holder: "reasoning_summary_part",
    place: { summary_index: 0 },
  },
  call: { idPrefix: "fc", stream: "function_call_arguments", holder: undefined, place: {} },
};

class ResponseWriter implements Reply {
  readonly #head = { id: `resp_${randomId()}`, object: "response", created_at: unixTime() };
  readonly #itemIds: string[] = [];
  #sequence = 0;

  constructor(
    private readonly extra: ResponsesExtra,
    private readonly context: ReplyContext,
  ) {}

  whole(choices: readonly Choice[]) {
    const choice = choices[0]!;
    const isCut = choice.summary.reason !== "stop";
    const output = choice.parts.map((part) => this.#finishedItem(choice, part));
    if (this.extra.repeated.store) for (const item of output) this.context.items.keep(item);
    const { prompt, cached, dropped, generated, reasoning } = usageOf(choices);
    return this.#response({
      status: isCut ? "incomplete" : "completed",
      incomplete_details: isCut ? { reason: "max_output_tokens" } : null,
      output,
      usage: {
        input_tokens: prompt,
        input_tokens_details: { cached_tokens: cached, dropped_tokens: dropped || undefined },
        output_tokens: generated,
        output_tokens_details: { reasoning_tokens: reasoning },
        total_tokens: prompt + generated,
      },
    });
  }

  events(event: AnswerEvent): string {
    switch (event.type) {
      case "begin": {
        const response = this.#response({ status: "in_progress" });
        return this.#event("created", { response }) + this.#event("in_progress", { response });
      }
      case "open":
        return this.#open(event.part);
      case "grow": {
        const { part, text: delta } = event;
        const logprobs =
          part.kind === "text" ? chatLogprobsOf(this.context.tokenizer, event.logprobs) : undefined;
        return this.#partEvent(`${KINDS[part.kind].stream}.delta`, part, { delta, logprobs });
      }
      case "close":
        return this.#close(event.choice, event.part);
      case "finish":
        return "";
      case "end": {
        const response = this.whole(event.choices);
        return this.#event(response.status, { response });
      }
      case "fail": {
        const { error } = event.error.toJSON();
        // The official client throws on the first event; Codex reads the cause from the second.
        const response = this.#response({ status: "failed", error });
        return (
          namedEvent("error", { sequence_number: this.#sequence++, error }) +
          this.#event("failed", { response })
        );
      }
    }
  }

  #open(part: Part): string {
    const { holder } = KINDS[part.kind];
    const item = this.#item(part, "in_progress");
    const added = this.#event("output_item.added", { output_index: part.index, item });
    if (!holder) return added;
    return (
      added +
      this.#partEvent(`${holder}.added`, part, { part: this.#content({ ...part, text: "", logprobs: [] }) })
    );
  }

  #close(choice: Choice, part: Part): string {
    const { stream, holder } = KINDS[part.kind];
    const item = this.#finishedItem(choice, part);
    const content = this.#content(part);
    const whole =
      "arguments" in item
        ? { name: item.name, arguments: item.arguments }
        : { text: content.text, logprobs: content.logprobs };
    return (
      this.#partEvent(`${stream}.done`, part, whole) +
      (holder ? this.#partEvent(`${holder}.done`, part, { part: content }) : "") +
      this.#event("output_item.done", { output_index: part.index, item })
    );
  }

  #response<State extends { status: string }>(state: State) {
    const empty = { output: [], error: null, incomplete_details: null };
    return { ...this.#head, model: this.context.name, ...this.extra.repeated, ...empty, ...state };
  }

  #idOf({ index, kind }: Part): string {
    return (this.#itemIds[index] ??= `${KINDS[kind].idPrefix}_${randomId()}`);
  }

  #finishedItem({ parts, summary }: Choice, part: Part) {
    return this.#item(part, part === parts.at(-1) && summary.reason !== "stop" ? "incomplete" : "completed");
  }

  /** An item in progress is empty: its text follows in events. */
  #item(part: Part, status: string) {
    const head = { id: this.#idOf(part), status };
    const isEmpty = status === "in_progress";
    if (part.kind === "call") {
      const place = this.extra.namespaced.get(part.name) ?? { name: part.name };
      return {
        ...head,
        type: "function_call",
        call_id: part.id,
        ...place,
        arguments: isEmpty ? "" : part.text,
      };
    }
    const content = isEmpty ? [] : [this.#content(part)];
    if (part.kind === "text") return { ...head, type: "message", role: "assistant", content };
    // Under `store: false`, the AI SDK sends back only those reasoning items that have `encrypted_content`.
    return { ...head, type: "reasoning", summary: content, encrypted_content: "" };
  }

  #content({ kind, text, logprobs }: Part) {
    if (kind !== "text") return { type: "summary_text", text };
    return {
      type: "output_text",
      text,
      annotations: [],
      logprobs: chatLogprobsOf(this.context.tokenizer, logprobs),
    };
  }

  #event(name: string, data: object): string {
    return namedEvent(`response.${name}`, { sequence_number: this.#sequence++, ...data });
  }

  #partEvent(name: string, part: Part, data: object): string {
    const { place } = KINDS[part.kind];
    return this.#event(name, { item_id: this.#idOf(part), output_index: part.index, ...place, ...data });
  }
}

export const responses: Dialect<ResponsesExtra> = {
  parse: parseResponsesRequest,
  reply: ({ extra }, context) => new ResponseWriter(extra, context),
};
