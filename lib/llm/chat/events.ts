/** What `chat` yields. */
import type { Generation, Summary, Token } from "../runner/generation.js";
import type { Message, ToolCall } from "../text/chat-input.js";

/** A piece of a tool call. One call is complete before the next starts. */
export interface ToolCallPiece {
  /** Which of the answer's calls this belongs to, from 0. */
  readonly index: number;
  /** `id` and `name` come with a call's first piece only. */
  readonly id?: string;
  readonly name?: string;
  /** The pieces join to the JSON text of an object. */
  readonly arguments: string;
}

/** A token that has several parts has them in the order `reasoning`, `text`, `toolCall`. */
export interface ChatToken extends Token {
  readonly reasoning?: string;
  readonly toolCall?: ToolCallPiece;
}

export interface AssistantMessage extends Message {
  role: "assistant";
  content: string;
  tool_calls?: (ToolCall & { id: string; function: { arguments: string } })[];
}

export interface ChatSummary extends Summary {
  /** Whether the model stopped after complete tool calls, which the caller is now to run. */
  readonly endedInToolCalls: boolean;
  /** How many of `generatedTokens` were reasoning, with its tags. */
  readonly reasoningTokens: number;
  /** The whole answer, ready to be added to the chat's messages. */
  readonly message: AssistantMessage;
}

/** Starts when it is first read. Leaving the loop stops it. */
export interface ChatGeneration extends AsyncIterableIterator<ChatToken>, Pick<Generation, "promptLogprobs"> {
  /** Set once the last token has been read. */
  readonly summary: ChatSummary | undefined;
}
