/** Rewrites a chat's messages into the form that the model's template takes. */
import { createHash } from "node:crypto";
import { invalidArgument, isPlainObject } from "../../base/arguments.js";
import type { Message, TextMessage, ToolCall } from "../text/chat-input.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { renderSample, type Dialect } from "./dialect.js";
import { parseJson } from "./formats/scanner.js";

const USUAL_ROLES = ["system", "user", "assistant", "tool"];

/** Many templates pass over a message whose role they do not know, and the model would then answer without it. */
function isDropped(message: Message, tokenizer: Tokenizer): boolean {
  const other = { role: "user", content: "Hi" };
  const render = (...messages: Message[]) => renderSample(tokenizer, messages);
  const without = render(other);
  return without !== "" && render(message, other) === without && render(other, message) === without;
}

/** Takes OpenAI's role `developer` as `system`, and refuses a role whose messages the template would leave out. */
export function withKnownRoles(messages: readonly TextMessage[], tokenizer: Tokenizer): TextMessage[] {
  return messages.map((message, index) => {
    const { role } = message;
    if (role === "developer") return { ...message, role: "system" };
    if (USUAL_ROLES.includes(role) || !isDropped(message, tokenizer)) return message;
    const expected = `one that this model's template shows, such as ${USUAL_ROLES.join(", ")}`;
    throw invalidArgument(`messages[${index}].role`, expected, role);
  });
}

/** Checks a call. Its arguments become the JSON text of an object, or the object. */
function callOf(call: unknown, path: string, asText: boolean): ToolCall {
  const inner = isPlainObject(call) ? (call.function ?? call) : undefined;
  if (!isPlainObject(call) || !isPlainObject(inner) || typeof inner.name !== "string")
    throw invalidArgument(path, "{ id, function: { name, arguments } }", call);
  const given = inner.arguments || {};
  if (typeof given !== "string" && !isPlainObject(given))
    throw invalidArgument(`${path}.function.arguments`, "an object, or its JSON text", given);
  const parsed = typeof given === "string" ? parseJson(given) : given;
  // Clients send back a call that was cut short as they got it, and the chat has to be able to go on.
  const args = isPlainObject(parsed) ? (asText ? given : parsed) : { invalid_json: given };
  return { ...call, type: "function", function: { name: inner.name, arguments: args } };
}

/** Checks the calls, and gives each result its tool's name, which some templates print. */
export function withCheckedCalls(messages: readonly TextMessage[], asText: boolean): TextMessage[] {
  const names = new Map<unknown, string>();
  return messages.map(({ tool_calls: given, ...message }, index) => {
    const path = `messages[${index}].tool_calls`;
    if (given != null && !Array.isArray(given)) throw invalidArgument(path, "a list", given);
    const calls = Array.from(given ?? [], (call, at) => callOf(call, `${path}[${at}]`, asText));
    for (const call of calls) names.set(call.id, call.function.name);
    if (message.role === "tool") message.name ??= names.get(message.tool_call_id);
    return { ...message, ...(calls.length > 0 && { tool_calls: calls }) };
  });
}

/** Each call in a turn of its own, followed by its result. */
function oneCallPerTurn(messages: readonly TextMessage[]): TextMessage[] {
  const moved = new Set<TextMessage>();
  return messages.flatMap((message, index) => {
    const { tool_calls: calls } = message;
    if (!calls) return moved.has(message) ? [] : [message];
    const results: TextMessage[] = [];
    while (messages[++index]?.role === "tool") results.push(messages[index]!);
    const byId = new Map(results.map((result) => [result.tool_call_id, result]));
    return calls.flatMap((call, at) => {
      const result = (call.id === undefined ? undefined : byId.get(call.id)) ?? results[at];
      const turn = { ...message, ...(at > 0 && { content: "" }), tool_calls: [call] };
      if (!result || moved.has(result)) return [turn];
      moved.add(result);
      return [turn, result];
    });
  });
}

function withShortIds(message: TextMessage): TextMessage {
  const shorten = (id: unknown) =>
    typeof id === "string" && /^[a-z\d]{9}$/i.test(id)
      ? id
      : createHash("sha256").update(String(id)).digest("hex").slice(0, 9);
  if (message.role === "tool") return { ...message, tool_call_id: shorten(message.tool_call_id) };
  return { ...message, tool_calls: message.tool_calls?.map((call) => ({ ...call, id: shorten(call.id) })) };
}

/** For a template that writes calls itself. */
export function fitCalls(messages: readonly TextMessage[], dialect: Dialect): TextMessage[] {
  const checked = withCheckedCalls(messages, dialect.takesJsonText);
  const turns = dialect.takesParallelCalls ? checked : oneCallPerTurn(checked);
  return dialect.takesAnyId ? turns : turns.map(withShortIds);
}

/**
 * Gives each message the role that `roleOf` says. One whose role changes is joined to any neighbour of that role,
 * because many templates need the roles to alternate.
 */
export function withRoles(
  messages: readonly TextMessage[],
  roleOf: (message: TextMessage, index: number) => string,
) {
  const result: TextMessage[] = [];
  let hasChanged = false;
  messages.forEach((message, index) => {
    const [last, role] = [result.at(-1), roleOf(message, index)];
    const joins: boolean = last?.role === role && (hasChanged || role !== message.role);
    if (joins) last!.content += `\n\n${message.content}`;
    else result.push({ ...message, role });
    hasChanged = joins || role !== message.role;
  });
  return result;
}

/** Where a template would refuse or drop them, leading system messages are joined, and others become the user's. */
function fitSystemMessages(messages: readonly TextMessage[], dialect: Dialect): readonly TextMessage[] {
  const takesSystem = messages.at(-1)!.role === "tool" ? dialect.takesSystemWithResults : dialect.takesSystem;
  if (takesSystem && dialect.takesLateSystem) return messages;
  let leading = 0;
  while (takesSystem && messages[leading]?.role === "system") leading++;
  const content = messages
    .slice(0, leading)
    .map((message) => message.content)
    .join("\n\n");
  const rest = withRoles(messages.slice(leading), ({ role }) => (role === "system" ? "user" : role));
  return leading > 0 ? [{ ...messages[0]!, content }, ...rest] : rest;
}

function joinUserTurns(messages: readonly TextMessage[]): TextMessage[] {
  const result: TextMessage[] = [];
  for (const message of messages) {
    const last = result.at(-1);
    if (last?.role === "user" && message.role === "user") last.content += `\n\n${message.content}`;
    else result.push({ ...message });
  }
  return result;
}

/** Puts the messages into an order of roles that the template takes, with all their text. */
export function fitRoles(messages: readonly TextMessage[], dialect: Dialect): readonly TextMessage[] {
  const fitted = fitSystemMessages(messages, dialect);
  return dialect.takesRepeatedUser ? fitted : joinUserTurns(fitted);
}
