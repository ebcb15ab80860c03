/** The formats whose arguments are JSON: those of Hermes and Qwen3, of Llama 3, and Mistral's two. */
import type { JsonGrammar } from "../../grammar/json.js";
import { either, literal, NOTHING } from "../../grammar/rules.js";
import { OBJECT, type CallFormat, type CallSink } from "./format.js";
import { Malformed, parseJson, type Reading, type Scanner } from "./scanner.js";

function withArguments(before: string, json: JsonGrammar, after: string) {
  const value = json.value([json.reader.root, OBJECT]);
  return value && `${literal(before)} ${value} ${literal(after)}`;
}

const objectCall = (key: string) => (name: string, json: JsonGrammar) =>
  withArguments(`{"name": ${JSON.stringify(name)}, "${key}": `, json, "}");

/** Reads `{"name": …, "arguments": …}`, with the liberties that models take: another order, or arguments in a string. */
function* readObject(scanner: Scanner, calls: CallSink, needsArguments = false): Reading {
  let name: unknown;
  let given: string | undefined;
  let isOpen = false;
  yield* scanner.expect("{");
  do {
    yield* scanner.space();
    if (!(yield* scanner.sees('"'))) throw new Malformed();
    const key = parseJson(yield* scanner.json());
    const isArguments = given === undefined && (key === "arguments" || key === "parameters");
    const isName = name === undefined && key === "name";
    if (!isArguments && !isName && key !== "id" && key !== "type") throw new Malformed();
    yield* scanner.expect(":");
    yield* scanner.space();
    const streams = isArguments && typeof name === "string" && (yield* scanner.sees("{"));
    if (streams) calls.open(name as string);
    isOpen ||= streams;
    const value = yield* scanner.json(streams ? (text) => calls.write(text) : undefined);
    if (isName) name = parseJson(value);
    if (isArguments) given = value;
  } while (yield* scanner.finds(","));
  yield* scanner.expect("}");
  if (isOpen) return;
  if (typeof name !== "string" || (needsArguments && given === undefined)) throw new Malformed();
  const parsed = parseJson((given ??= "{}"));
  calls.open(name);
  calls.write(typeof parsed === "string" ? parsed : given);
}

/** The `<tool_call>` tags, around a body that `readBody` reads. */
export const inCallTags = (readBody: CallFormat["read"]) => ({
  opening: "<tool_call>",
  tags: ["<tool_call>", "</tool_call>"],
  prefix: literal("\n"),
  separator: literal("\n</tool_call>\n<tool_call>\n"),
  suffix: literal("\n</tool_call>"),
  *read(scanner: Scanner, calls: CallSink): Reading {
    yield* readBody(scanner, calls);
    // Small models often end their turn without the closing tag.
    if (!(yield* scanner.finds("</tool_call>")) && !(yield* scanner.isAtEnd())) throw new Malformed();
    calls.close();
  },
});

export const HERMES: CallFormat = {
  ...inCallTags(readObject),
  sample: /<tool_call>\s*\{"name": "probe_tool", "arguments": \{"key": "value"\}\}/,
  call: objectCall("arguments"),
};

export const LLAMA: CallFormat = {
  sample: /\{"name": "probe_tool", "parameters": \{"key": "value"\}\}/,
  opening: "",
  tags: [],
  prefix: NOTHING,
  separator: literal("; "),
  suffix: NOTHING,
  call: objectCall("parameters"),
  *read(scanner, calls) {
    do {
      yield* readObject(scanner, calls, true);
      calls.close();
    } while ((yield* scanner.finds(";")) || (yield* scanner.sees("{")));
  },
};

/** Mistral 7B v0.3 and Nemo. */
export const MISTRAL_LIST: CallFormat = {
  sample: /\[TOOL_CALLS\] ?\[\{"name": "probe_tool", "arguments": \{"key": "value"\}/,
  opening: "[TOOL_CALLS]",
  tags: ["[TOOL_CALLS]"],
  prefix: either([literal("["), literal(" [")])!,
  separator: literal(", "),
  suffix: literal("]"),
  call: objectCall("arguments"),
  *read(scanner, calls) {
    yield* scanner.expect("[");
    do {
      yield* readObject(scanner, calls);
      calls.close();
    } while (yield* scanner.finds(","));
    yield* scanner.expect("]");
  },
};

/** Mistral's later models. Small 3.2 has an id after the name, which a call does not need. */
export const MISTRAL: CallFormat = {
  sample: /\[TOOL_CALLS\]probe_tool(\[CALL_ID\]\w+)?\[ARGS\]\{"key": "value"\}/,
  opening: "[TOOL_CALLS]",
  tags: ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
  prefix: NOTHING,
  separator: literal("[TOOL_CALLS]"),
  suffix: NOTHING,
  call: (name, json) => withArguments(`${name}[ARGS]`, json, ""),
  *read(scanner, calls) {
    const [name] = (yield* scanner.before(["[ARGS]"])).split("[CALL_ID]");
    calls.open(name!.trim());
    yield* scanner.json((text) => calls.write(text));
    calls.close();
  },
};
