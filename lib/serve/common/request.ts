/** The one request that every dialect of the API maps onto, and what a dialect must provide. */
import type { PromptOptions } from "../../llm/chat/options.js";
import type { PreparedChat } from "../../llm/chat/prepare.js";
import type { LongPrompt } from "../../llm/compress/compress.js";
import type { Compression, GenerateOptions, Message, Tokenizer } from "../../llm/index.js";
import type { AnswerEvent, Choice } from "./choice.js";
import type { ItemStore, StoredItems } from "./item-store.js";

export interface SamplingRequest {
  readonly options: GenerateOptions;
  /** These end an answer, beside the model's own stop tokens. */
  readonly stopTokens?: readonly number[];
  readonly ignoreEos?: boolean;
  readonly compress?: Compression;
}

interface Settings<Extra> extends SamplingRequest {
  /** How many answers each prompt gets; 1 by default. */
  readonly n?: number;
  readonly stream?: boolean;
  /** What only the dialect's reply needs. It must survive structured cloning. */
  readonly extra: Extra;
}

export type Input =
  | { readonly messages: Message[]; readonly options: PromptOptions }
  | { readonly prompts: (string | number[])[]; readonly echo?: boolean };

export interface ModelRequest<Extra> extends Settings<Extra> {
  readonly model: string;
  readonly input: Input;
}

export interface EncodedPrompt {
  readonly ids: number[];
  /** Set for a chat. */
  readonly chat?: PreparedChat;
  /** The prompt's text, if the answer is to start with it. */
  readonly echo?: string;
  /** Set in place of the ids, until the prompt has been compressed. */
  readonly long?: LongPrompt;
  /** How many tokens compression took out. */
  readonly droppedTokens?: number;
}

/** A request whose input has been checked and tokenized. */
export interface Job<Extra = unknown> extends Settings<Extra> {
  readonly prompts: EncodedPrompt[];
}

/** Writes the reply to one request. */
export interface Reply {
  /** The body of a reply that is not streamed. */
  whole(choices: readonly Choice[]): object;
  /** The server-sent events that stand for `event`, if any. */
  events(event: AnswerEvent): string;
}

export interface ReplyContext {
  /** The model's name in the API. */
  readonly name: string;
  readonly tokenizer: Tokenizer;
  readonly items: ItemStore;
}

export interface Dialect<Extra = unknown> {
  /** May run on a worker thread. */
  parse(body: Uint8Array, stored: StoredItems): ModelRequest<Extra>;
  reply(job: Job<Extra>, context: ReplyContext): Reply;
}

export const unixTime = () => Math.floor(Date.now() / 1000);

/** 32 hexadecimal digits that cannot be guessed. */
export const randomId = () => crypto.randomUUID().replaceAll("-", "");

export const dataEvent = (data: object) => `data: ${JSON.stringify(data)}\n\n`;

export const namedEvent = (type: string, data: object = {}) =>
  `event: ${type}\n${dataEvent({ type, ...data })}`;
