/** Turns reasoning on and off, and keeps it to a budget. */
import { maskOf } from "../grammar/masks.js";
import type { Constraint } from "../sampling/constraint.js";
import type { TextStream } from "../text/text-stream.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { AnswerParser } from "./answer-parser.js";
import type { Dialect } from "./dialect.js";
import { REASONING_EFFORTS, type PromptOptions, type ReasoningEffort } from "./options.js";
import type { ReasoningPlan } from "./plan.js";

/** For a template that does not know the effort. Higher ones have no limit. */
const BUDGETS: Partial<Record<ReasoningEffort, number>> = { minimal: 256, low: 1024, medium: 4096 };
/** Enough tokens for a tag that is spelt a byte at a time, and the line breaks after it. */
const PROMPT_END = 16;

/** Of the efforts that the template takes, the lowest that is at least `wanted`, or else the highest. */
function nearestEffort(wanted: ReasoningEffort, { efforts }: Dialect): ReasoningEffort | undefined {
  const rank = (effort: ReasoningEffort) => REASONING_EFFORTS.indexOf(effort);
  return efforts.find((effort) => rank(effort) >= rank(wanted)) ?? efforts.at(-1);
}

/** What tells the template how much to reason. */
export function reasoningVariables({ reasoningEffort, thinkingBudget }: PromptOptions, dialect: Dialect) {
  if (reasoningEffort === undefined && thinkingBudget === undefined) return {};
  const effort = thinkingBudget === 0 ? "none" : (reasoningEffort ?? "high");
  return { enable_thinking: effort !== "none", reasoning_effort: nearestEffort(effort, dialect) };
}

/** Undefined if the model does not reason, or if the prompt has already closed its reasoning. */
export function reasoningPlan(
  tokenizer: Tokenizer,
  { reasoningTags: tags, efforts }: Dialect,
  prompt: readonly number[],
  { reasoningEffort: effort, thinkingBudget }: PromptOptions,
): ReasoningPlan | undefined {
  if (!tags) return undefined;
  const ending = String(
    Buffer.concat(prompt.slice(-PROMPT_END).map((id) => tokenizer.bytesOf(id))),
  ).trimEnd();
  if (ending.endsWith(tags.close)) return undefined;
  const ofEffort = effort && !efforts.includes(effort) ? BUDGETS[effort] : undefined;
  const tokens = effort === "none" ? 0 : (thinkingBudget ?? ofEffort);
  const budget =
    tokens === undefined ? undefined : { tokens, closing: tokenizer.encodePiece(`\n${tags.close}`) };
  return { ...tags, isOpen: ending.endsWith(tags.open), budget };
}

/** Makes the model close its reasoning once the budget is spent. Otherwise it allows what `inner` does. */
export function withinBudget(
  reasoning: ReasoningPlan,
  text: TextStream,
  inner: Constraint | undefined,
): Constraint {
  const { tokens, closing } = reasoning.budget!;
  const parser = new AnswerParser({ reasoning });
  let spent = 0;
  return {
    allowed() {
      const forced = parser.phase === "reasoning" ? closing[spent - tokens] : undefined;
      return forced === undefined ? inner?.allowed() : maskOf(forced + 1, (id) => id === forced);
    },
    accept(token) {
      inner?.accept(token);
      if (parser.phase === "reasoning") spent++;
      if (parser.phase !== "answer") parser.push(text.push(token));
    },
    dispose: () => inner?.dispose(),
  };
}
