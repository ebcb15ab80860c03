import type { Dialect } from "../common/request.js";
import { chatCompletions } from "./chat-completions.js";
import { completions } from "./completions.js";
import { messages } from "./messages.js";
import { responses } from "./responses.js";

/** The endpoints that generate text, by their paths. */
export const DIALECTS = {
  "/v1/chat/completions": chatCompletions as Dialect,
  "/v1/completions": completions as Dialect,
  "/v1/responses": responses as Dialect,
  "/v1/messages": messages as Dialect,
};

export type DialectPath = keyof typeof DIALECTS;
