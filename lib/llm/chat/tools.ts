/** Checks a chat's tools, and the choice among them. */
import { checkRules, invalidArgument, isPlainObject, type Rule } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import type { PromptOptions, ToolDefinition } from "./options.js";

/** Every format can write these characters as they are. */
const NAME = /^[\p{L}\p{N}_.:/-]{1,128}$/u;

const TOOL_RULES: Record<keyof ToolDefinition, Rule> = {
  name: [
    "1 to 128 letters, digits or any of _ . : / -",
    (value) => typeof value === "string" && NAME.test(value),
  ],
  description: ["a string", (value) => typeof value === "string"],
  parameters: ["a JSON schema, as a plain object", isPlainObject],
  strict: ["true or false", (value) => typeof value === "boolean"],
};

function definitionOf(tool: unknown, index: number): Required<ToolDefinition> {
  const given = isPlainObject(tool) && tool.type === "function" ? tool.function : tool;
  if (!isPlainObject(given) || given.name === undefined)
    throw invalidArgument(`tools[${index}]`, "{ name, description, parameters }", tool);
  checkRules(`tools[${index}]`, given, TOOL_RULES);
  const { name, description = "", parameters, strict = false } = given as unknown as ToolDefinition;
  return { name, description, parameters: parameters ?? { type: "object", properties: {} }, strict };
}

/** The tools to describe in the prompt, and those of them that the answer may call. */
export function toolsOf({ tools = [], toolChoice = "auto", templateVariables }: PromptOptions) {
  const refusal = (message: string) => new KernelError("INVALID_ARGUMENT", message);
  const all = Array.from(tools, definitionOf);
  if (all.length > 0 && templateVariables?.tools !== undefined)
    throw refusal("Both tools and templateVariables.tools are given. Keep only tools.");
  const names = new Set<string>();
  for (const { name } of all) {
    if (names.has(name)) throw refusal(`Two tools are named "${name}". Give each its own name.`);
    names.add(name);
  }
  if (toolChoice === "required" && all.length === 0)
    throw refusal('toolChoice is "required", but there are no tools. Give at least one.');
  if (typeof toolChoice === "object" && !names.has(toolChoice.name))
    throw invalidArgument("toolChoice.name", "the name of one of the tools", toolChoice.name);
  const described = toolChoice === "none" ? [] : all;
  const callable =
    typeof toolChoice === "object" ? all.filter(({ name }) => name === toolChoice.name) : described;
  return { described, callable };
}
