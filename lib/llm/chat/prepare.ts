/** The first half of a chat: all the work that grows with the request's size. It needs no model, so any thread can do it. */
import { checkRules } from "../../base/arguments.js";
import type { Grammar } from "../grammar/rules.js";
import { textMessages, type Message } from "../text/chat-input.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { constrainAnswer } from "./answer-grammar.js";
import { dialectOf } from "./dialect.js";
import { withGenericTools } from "./generic-tools.js";
import { fitCalls, fitRoles, withKnownRoles } from "./history.js";
import { PROMPT_RULES, type PromptOptions, type ToolDefinition } from "./options.js";
import type { AnswerPlan } from "./plan.js";
import { reasoningPlan, reasoningVariables } from "./reasoning.js";
import { toolsOf } from "./tools.js";

/** Plain data, which survives structured cloning and can be answered any number of times. */
export interface PreparedChat extends AnswerPlan {
  readonly ids: number[];
  /** How many of the ids the conversation's next prompt is likely to start with. */
  readonly stable: number;
  readonly grammar?: Grammar;
}

/** The messages and variables to give the template. */
function templateInputOf(
  messages: readonly Message[],
  described: readonly ToolDefinition[],
  options: PromptOptions,
  tokenizer: Tokenizer,
  limit: number,
): [readonly Message[], Record<string, unknown>] {
  const dialect = dialectOf(tokenizer);
  const variables = { ...reasoningVariables(options, dialect), ...options.templateVariables };
  // A caller who gives the template its tools directly also writes the messages as that template wants them.
  if (options.templateVariables?.tools !== undefined) return [messages, variables];
  const checked = withKnownRoles(textMessages(messages, limit), tokenizer);
  const tools = described.map(({ name, description, parameters }) => ({ name, description, parameters }));
  if (!dialect.format) return [fitRoles(withGenericTools(checked, tools), dialect), variables];
  const wrapped = tools.length > 0 ? tools.map((tool) => ({ type: "function", function: tool })) : undefined;
  return [fitRoles(fitCalls(checked, dialect), dialect), { ...variables, tools: wrapped }];
}

/** Checks a chat, applies the template and tokenizes. More than `limit` tokens is `PROMPT_TOO_LONG`. */
export function prepareChat(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: PromptOptions = {},
  limit = Infinity,
): PreparedChat {
  checkRules("chat", options, PROMPT_RULES);
  const { schema, toolChoice = "auto", parallelToolCalls } = options;
  const { described, callable } = toolsOf(options);
  const dialect = dialectOf(tokenizer);
  const prompt = tokenizer.encodeChat(
    ...templateInputOf(messages, described, options, tokenizer, limit),
    limit,
  );
  const reasoning = reasoningPlan(tokenizer, dialect, prompt.ids, options);
  const isNamed = typeof toolChoice === "object";
  const mustCall = isNamed || toolChoice === "required";
  // A model that was not trained to make several calls tends to repeat a forced one until it runs out of tokens.
  const callsSeveral = dialect.format !== undefined && dialect.takesParallelCalls;
  const form = constrainAnswer({
    reasoning: reasoning && { open: reasoning.open, close: reasoning.close, isOpen: reasoning.isOpen },
    schema,
    format: callable.length > 0 ? (dialect.format ?? "hermes") : undefined,
    tools: callable.map(({ name, parameters, strict }) => ({ name, parameters, strict })),
    mustCall,
    isParallel: !isNamed && (parallelToolCalls ?? (callsSeveral || !mustCall)),
  });
  return { ...prompt, reasoning, ...form };
}
