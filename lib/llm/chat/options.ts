/** The options of `chat`. */
import { isPlainObject, type Rule } from "../../base/arguments.js";
import { GENERATE_RULES, type GenerateOptions } from "../sampling/options.js";

export interface ChatOptions extends GenerateOptions {
  /** For the chat template, such as `tools` or `enable_thinking`. */
  templateVariables?: Record<string, unknown>;
}

export const CHAT_RULES: Record<keyof ChatOptions, Rule> = {
  ...GENERATE_RULES,
  templateVariables: ["an object", isPlainObject],
};
