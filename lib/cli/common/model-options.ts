/** Flags of the commands that run a language model. The library's rules check them before anything is loaded. */
import { type Command, InvalidArgumentError } from "commander";
import type { Rule } from "../../base/arguments.js";
import { LOAD_RULES } from "../../llm/spec/load-options.js";

export function checkFlag<Value>([expected, holds]: Rule, value: Value): Value {
  if (!holds(value)) throw new InvalidArgumentError(`It must be ${expected}.`);
  return value;
}

/** A parser for a flag that takes a number. */
export const numberBy = (rule: Rule) => (text: string) => checkFlag(rule, text.trim() ? Number(text) : NaN);

export const addLoadFlags = (command: Command): Command =>
  command
    .option("--max-context <tokens>", "the most tokens of prompt and answer", numberBy(LOAD_RULES.maxContext))
    .option("--device <name>", "cuda:N")
    .option("--revision <name>", "a branch, tag or commit on the Hub");
