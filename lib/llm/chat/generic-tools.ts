/** Tools for a template that has none: the messages themselves describe them, in Hermes's format. */
import type { TextMessage } from "../text/chat-input.js";
import { withCheckedCalls, withRoles } from "./history.js";
import type { ToolDefinition } from "./options.js";

/** Keeps data from writing one of the format's tags. Inside JSON, the escape means the same as the bracket. */
const withoutTags = (text: string) => text.replace(/<(?=\/?(tools|tool_call|tool_response)>)/g, "\\u003c");

/** JSON on one line, with the spaces that a constrained answer has. */
export const spacedJson = (value: unknown) =>
  JSON.stringify(value, null, 1).replace(/(,?)\n */g, (_, comma) => (comma ? ", " : ""));

const instructions = (tools: readonly ToolDefinition[]) => `You can call these tools:
<tools>
${tools.map((tool) => withoutTags(spacedJson(tool))).join("\n")}
</tools>

To call a tool, write its name and its arguments as JSON, like this:
<tool_call>
{"name": "the tool's name", "arguments": {"a parameter": "its value"}}
</tool_call>

Its result will come back between <tool_response> tags. If you need no tool, just answer.`;

function inWords({ tool_calls: calls, ...message }: TextMessage): TextMessage {
  const { role, content } = message as TextMessage;
  if (role === "tool") return { role, content: `<tool_response>\n${withoutTags(content)}\n</tool_response>` };
  const written = (calls ?? []).map(({ function: { name, arguments: given } }) => {
    const json = `{"name": ${JSON.stringify(name)}, "arguments": ${typeof given === "string" ? given : spacedJson(given)}}`;
    // An assistant's text may spell tokens such as `<think>` and `[THINK]`, which an argument must not.
    const escaped = json.replaceAll("<", "\\u003c").replace(/\[(?=[A-Z/])/g, "\\u005b");
    return `<tool_call>\n${escaped}\n</tool_call>`;
  });
  return { ...message, role, content: [content || [], written].flat().join("\n") };
}

export function withGenericTools(
  messages: readonly TextMessage[],
  tools: readonly ToolDefinition[],
): TextMessage[] {
  const turns = withRoles(withCheckedCalls(messages, true).map(inWords), ({ role }) =>
    role === "tool" ? "user" : role,
  );
  if (tools.length === 0) return turns;
  const own = turns[0]!.role === "system" ? `${turns.shift()!.content}\n\n` : "";
  return [{ role: "system", content: own + instructions(tools) }, ...turns];
}
