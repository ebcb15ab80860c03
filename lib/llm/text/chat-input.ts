/** Checks a chat's messages and template variables, and converts them to the template's values. */
import { invalidArgument, isPlainObject } from "../../base/arguments.js";
import { FROM_TEMPLATE, Text, type Origin } from "./jinja/text.js";
import { Dict, type Value } from "./jinja/values.js";
import { promptTooLong } from "./prompt-limit.js";

export interface TextPart {
  type: "text";
  text: string;
}

export interface ToolCall {
  id?: string;
  type?: "function";
  /** `arguments` is an object, or its JSON text. */
  function: { name: string; arguments: string | Record<string, unknown> };
}

/** The fields have the names that chat templates and OpenAI's API give them. */
export interface Message {
  role: string;
  /** Text parts are joined. Only an assistant's message, such as one that calls a tool, may have no content. */
  content?: string | readonly TextPart[] | null;
  /** In an assistant's message: what it reasoned before it answered, and the tools that it called. */
  reasoning_content?: string | null;
  tool_calls?: readonly ToolCall[] | null;
  /** In a message of the role `tool`: the call whose result this is. */
  tool_call_id?: string;
  /** Any other JSON that the template takes. */
  [field: string]: unknown;
}

export interface TextMessage extends Message {
  content: string;
}

/** The text of the model's own earlier answers. */
export const FROM_MODEL: Origin = "m";
/** Everything else in a chat, which may have been typed by anyone. */
export const FROM_USER: Origin = "u";

const MAX_DEPTH = 100;

/** `path` names the value in errors. */
function toValue(value: unknown, origin: Origin, path: string, depth = 0): Value {
  if (typeof value === "string") return Text.of(value, origin);
  if (typeof value === "number") return Number.isSafeInteger(value) ? BigInt(value) : value;
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return value;
  if (depth === MAX_DEPTH)
    throw invalidArgument(path, `nested at most ${MAX_DEPTH} deep, with no cycle`, value);
  const inner = (item: unknown, step: string) => toValue(item, origin, path + step, depth + 1);
  if (Array.isArray(value)) return Array.from(value, (item, index) => inner(item, `[${index}]`));
  if (!isPlainObject(value))
    throw invalidArgument(
      path,
      "JSON data: text, a number, a boolean, null, a list or a plain object",
      value,
    );
  return new Dict(definedEntries(value).map(([key, item]) => [Text.of(key, origin), inner(item, `.${key}`)]));
}

const definedEntries = (object: object) =>
  Object.entries(object).filter(([, value]) => value !== undefined) as [string, unknown][];

/** Templates build control tokens from roles and settings, as in `"<|" + role + "|>"`, so a plain word counts as theirs. */
const originOfSetting = (value: unknown) =>
  typeof value === "string" && /^\w+$/.test(value) ? FROM_TEMPLATE : FROM_USER;

function contentOf({ role, content }: Record<string, unknown>, path: string): string | null | undefined {
  if (typeof content === "string") return content;
  if (role === "assistant" && (content === undefined || content === null)) return content;
  if (!Array.isArray(content)) throw invalidArgument(path, "a string, or a list of text parts", content);
  const texts = Array.from(content, (part: unknown, index) => {
    if (isPlainObject(part) && part.type === "text" && typeof part.text === "string") return part.text;
    throw invalidArgument(
      `${path}[${index}]`,
      '{ type: "text", text }, since these models read only text',
      part,
    );
  });
  return texts.join("");
}

function checkedMessages(messages: readonly Message[], limit: number): Message[] {
  if (!Array.isArray(messages) || messages.length === 0)
    throw invalidArgument("messages", "a list of one or more { role, content }", messages);
  if (messages.length > limit) throw promptTooLong(`${messages.length} messages`, limit);
  return Array.from(messages, (message: unknown, index) => {
    const path = `messages[${index}]`;
    if (!isPlainObject(message) || typeof message.role !== "string")
      throw invalidArgument(path, "{ role, content }", message);
    return { ...message, role: message.role, content: contentOf(message, `${path}.content`) };
  });
}

/** Checks messages, of which there may be `limit`, and gives each one string of content. */
export const textMessages = (messages: readonly Message[], limit: number): TextMessage[] =>
  checkedMessages(messages, limit).map((message) => ({
    ...message,
    content: (message.content ?? "") as string,
  }));

function toMessage(message: Message, index: number): Dict {
  // A call's arguments often repeat what a user or a tool wrote, so only the answer's own text counts as the model's.
  const originOf = (key: string, value: unknown) =>
    key === "role"
      ? originOfSetting(value)
      : key === "content" && message.role === "assistant"
        ? FROM_MODEL
        : FROM_USER;
  return new Dict(
    definedEntries(message).map(([key, value]) => [
      Text.of(key, FROM_USER),
      toValue(value, originOf(key, value), `messages[${index}].${key}`),
    ]),
  );
}

export function templateInput(
  messages: readonly Message[],
  variables: Record<string, unknown>,
  limit = Infinity,
): Map<string, Value> {
  const checked = checkedMessages(messages, limit);
  if (!isPlainObject(variables)) throw invalidArgument("templateVariables", "an object", variables);
  const values = definedEntries(variables).map(
    ([name, value]) => [name, toValue(value, originOfSetting(value), `templateVariables.${name}`)] as const,
  );
  return new Map([...values, ["messages", checked.map(toMessage)]]);
}
