/** The first half of a chat: all the work that grows with the request's size. It needs no model, so any thread can do it. */
import { checkRules } from "../../base/arguments.js";
import type { Message } from "../text/chat-input.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { PROMPT_RULES, type PromptOptions } from "./options.js";

/** Plain data, which survives structured cloning and can be answered any number of times. */
export interface PreparedChat {
  readonly ids: number[];
  /** How many of the ids the conversation's next prompt is likely to start with. */
  readonly stable: number;
}

/** Checks a chat, applies the template and tokenizes. More than `limit` tokens is `PROMPT_TOO_LONG`. */
export function prepareChat(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: PromptOptions = {},
  limit = Infinity,
): PreparedChat {
  checkRules("chat", options, PROMPT_RULES);
  return tokenizer.encodeChat(messages, options.templateVariables, limit);
}
