/** The options of `chat`. */
import { isPlainObject, wholeFrom, type Rule } from "../../base/arguments.js";
import { GENERATE_RULES, type GenerateOptions } from "../sampling/options.js";

export type JsonSchema = Readonly<Record<string, unknown>>;

export interface ToolDefinition {
  name: string;
  description?: string;
  /** The JSON schema of the arguments, which are an object. By default the tool takes none. */
  parameters?: JsonSchema;
  /** Enforces `parameters` on every call, and refuses a schema that cannot be enforced in full. */
  strict?: boolean;
}

/** A function that the model may call, bare or wrapped as OpenAI's API and `transformers` have it. */
export type Tool = ToolDefinition | { type: "function"; function: ToolDefinition };

export type ToolChoice = "auto" | "none" | "required" | { name: string };

export const REASONING_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type ReasoningEffort = (typeof REASONING_EFFORTS)[number];

/** The options that shape the prompt and the form of the answer, as opposed to how tokens are sampled. */
export interface PromptOptions {
  tools?: readonly Tool[];
  /** Whether the model may call a tool (`auto`, the default), must not, must, or must call the named one. */
  toolChoice?: ToolChoice;
  /** Whether one answer may have several calls. True by default, if the model's format allows it. */
  parallelToolCalls?: boolean;
  /** The JSON schema that the answer's text must satisfy. `{ type: "object" }` is JSON mode. */
  schema?: JsonSchema;
  /** How much a reasoning model reasons. Other models ignore it. */
  reasoningEffort?: ReasoningEffort;
  /** Closes the reasoning after this many tokens, so that the answer begins. */
  thinkingBudget?: number;
  /** Other values for the chat template, such as `documents`. */
  templateVariables?: Record<string, unknown>;
}

export interface ChatOptions extends GenerateOptions, PromptOptions {}

export const PROMPT_RULES: Record<keyof PromptOptions, Rule> = {
  tools: ["a list of { name, description, parameters }", Array.isArray],
  toolChoice: [
    '"auto", "none", "required" or { name }',
    (value) =>
      isPlainObject(value)
        ? typeof value.name === "string"
        : ["auto", "none", "required"].includes(value as string),
  ],
  parallelToolCalls: ["true or false", (value) => typeof value === "boolean"],
  schema: ["a JSON schema, as a plain object", isPlainObject],
  reasoningEffort: [
    `one of ${REASONING_EFFORTS.join(", ")}`,
    (value) => REASONING_EFFORTS.includes(value as ReasoningEffort),
  ],
  thinkingBudget: wholeFrom(0),
  templateVariables: ["an object", isPlainObject],
};

export const CHAT_RULES: Record<keyof ChatOptions, Rule> = { ...GENERATE_RULES, ...PROMPT_RULES };

export function splitOptions(options: ChatOptions): [PromptOptions, GenerateOptions] {
  const pick = (rules: object) =>
    Object.fromEntries(Object.entries(options).filter(([name]) => name in rules));
  return [pick(PROMPT_RULES), pick(GENERATE_RULES)];
}
