/** Parses, templates and tokenizes a request: all the work that grows with its size. It can run on any thread. */
import { prepareChat } from "../llm/chat/prepare.js";
import { planCompression, type Source } from "../llm/compress/compress.js";
import type { Compression } from "../llm/compress/options.js";
import { checkTokens } from "../llm/sampling/options.js";
import { withinLimit } from "../llm/text/prompt-limit.js";
import type { Tokenizer } from "../llm/text/tokenizer.js";
import { checkName } from "./common/api-error.js";
import { invalidField } from "./common/fields.js";
import type { StoredItems } from "./common/item-store.js";
import type { EncodedPrompt, Input, Job } from "./common/request.js";
import { DIALECTS, type DialectPath } from "./dialects/index.js";

export interface Served {
  /** The `model` that requests must name. */
  readonly name: string;
  readonly maxContext: number;
  readonly vocabularySize: number;
  readonly tokenizer: Tokenizer;
}

export interface Submission {
  readonly path: DialectPath;
  readonly body: Uint8Array;
  readonly items: StoredItems;
  /** Whether the prompt is only to be counted, so that it may be longer than the context. */
  readonly countsOnly?: boolean;
}

/** Bounds the memory and the reply of a request with several answers: about 30 MB of JSON. */
const MAX_LOGPROBS = 500_000;

function encode(input: Input, { tokenizer, vocabularySize }: Served, limit: number): EncodedPrompt[] {
  if ("messages" in input) {
    const chat = prepareChat(tokenizer, input.messages, input.options, limit);
    return [{ ids: chat.ids, chat }];
  }
  return input.prompts.map((prompt) => {
    const isText = typeof prompt === "string";
    const ids = isText ? tokenizer.encode(prompt, limit) : withinLimit(limit, prompt);
    // The model checks these too, but by then the answers to the request's earlier prompts would be under way.
    checkTokens("prompt", ids, vocabularySize);
    if (ids.length === 0) throw invalidField("prompt", "is empty. It needs at least one token");
    return { ids, echo: input.echo ? (isText ? prompt : tokenizer.decode(ids)) : undefined };
  });
}

function planAll(input: Input, served: Served, compression: Compression): EncodedPrompt[] {
  const plan = (source: Source) => ({ ids: [], long: planCompression(served, source, compression) });
  if ("messages" in input) return [plan(input)];
  if (input.echo) throw invalidField("echo", 'cannot be used with "compress"');
  return input.prompts.map((text) => {
    if (typeof text === "string" && text) return plan({ text });
    throw invalidField("prompt", "must have text, if it is to be compressed");
  });
}

function checkLogprobs({ prompts, n = 1, options }: Job, maxContext: number): void {
  const { logprobs, promptLogprobs, maxTokens = Infinity } = options;
  if (logprobs === undefined || prompts.length * n === 1) return;
  let tokens = 0;
  for (const { ids } of prompts)
    tokens += Math.min(maxTokens, maxContext - ids.length) + (promptLogprobs === undefined ? 0 : ids.length);
  const count = tokens * n * (logprobs + 1);
  if (count <= MAX_LOGPROBS) return;
  const remedy = 'Lower "max_tokens", or split the request';
  throw invalidField(
    "logprobs",
    `could come to ${count} values, but a request may have ${MAX_LOGPROBS}. ${remedy}`,
  );
}

export const parse = ({ path, body, items }: Submission) => DIALECTS[path].parse(body, items);

export function takeIn(served: Served, submission: Submission, request = parse(submission)): Job {
  const { countsOnly } = submission;
  const { model, input, ...settings } = request;
  checkName([served.name], model);
  const prompts =
    settings.compress && !countsOnly
      ? planAll(input, served, settings.compress)
      : encode(input, served, countsOnly ? Infinity : served.maxContext);
  const job = { ...settings, prompts };
  checkLogprobs(job, served.maxContext);
  return job;
}
