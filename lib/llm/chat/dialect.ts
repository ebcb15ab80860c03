/** What a model's chat template can do, found by rendering sample chats with it. */
import { KernelError } from "../../base/errors.js";
import type { Message } from "../text/chat-input.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { CALL_FORMATS, type FormatName } from "./formats/index.js";
import { REASONING_EFFORTS, type ReasoningEffort } from "./options.js";
import type { ReasoningTags } from "./plan.js";

export interface Dialect {
  /** Undefined if the template ignores tools, or writes calls in a format that is not known here. */
  readonly format: FormatName | undefined;
  /** Whether a call's arguments may be given as JSON text, which keeps them exactly as the model wrote them. */
  readonly takesJsonText: boolean;
  readonly takesParallelCalls: boolean;
  /** Mistral's older templates insist on ids of nine characters. */
  readonly takesAnyId: boolean;
  readonly takesSystem: boolean;
  /** Mistral's older templates drop the system message unless the user's comes last. */
  readonly takesSystemWithResults: boolean;
  /** Whether a system message may be other than the first. DeepSeek-R1's templates keep only the last. */
  readonly takesLateSystem: boolean;
  /** Gemma's and Mistral's templates refuse two of the user's messages in a row. */
  readonly takesRepeatedUser: boolean;
  /** The values that the template takes for `reasoning_effort`. None if it does not read that. */
  readonly efforts: readonly ReasoningEffort[];
  readonly reasoningTags: ReasoningTags | undefined;
  /** The tags of calls and reasoning that are control tokens, which an answer's text would otherwise leave out. */
  readonly spelt: readonly number[];
}

const REASONING_TAGS: ReasoningTags[] = [
  { open: "<think>", close: "</think>" },
  { open: "[THINK]", close: "[/THINK]" },
];

const USER = { role: "user", content: "Hi" };
const SYSTEM = { role: "system", content: "probe_system" };
const LATE_SYSTEM = { role: "system", content: "probe_late" };
const TOOL = {
  name: "probe_tool",
  description: "probe_description",
  parameters: {
    type: "object",
    properties: { key: { type: "string", description: "A key" } },
    required: ["key"],
  },
};

const dialects = new WeakMap<Tokenizer, Dialect>();

export function dialectOf(tokenizer: Tokenizer): Dialect {
  if (!dialects.has(tokenizer)) dialects.set(tokenizer, probe(tokenizer));
  return dialects.get(tokenizer)!;
}

/** Empty if the template refuses the chat. */
export function renderSample(tokenizer: Tokenizer, messages: Message[], variables = {}): string {
  try {
    return tokenizer.renderChat(messages, variables);
  } catch (error) {
    if (error instanceof KernelError) return "";
    throw error;
  }
}

function probe(tokenizer: Tokenizer): Dialect {
  const render = (messages: Message[], variables?: object) => renderSample(tokenizer, messages, variables);
  function renderCalls(
    ids: string[],
    given: string | Record<string, unknown> = { key: "value" },
    first: Message[] = [],
  ): string {
    const call = { type: "function", function: { name: TOOL.name, arguments: given } } as const;
    const results = ids.map((id) => ({
      role: "tool",
      tool_call_id: id,
      name: TOOL.name,
      content: "probe_result",
    }));
    const messages = [
      USER,
      { role: "assistant", content: "", tool_calls: ids.map((id) => ({ id, ...call })) },
    ];
    return render([...first, ...messages, ...results], { tools: [{ type: "function", function: TOOL }] });
  }

  const sample = renderCalls(["call00001"]);
  const showsTools = sample.includes(TOOL.description) && sample.includes("probe_result");
  const names = Object.keys(CALL_FORMATS) as FormatName[];
  const format = names.find((name) => showsTools && CALL_FORMATS[name].sample.test(sample));
  const withLateSystem = render([SYSTEM, USER, { role: "assistant", content: "Hi" }, LATE_SYSTEM, USER]);
  const byEffort = REASONING_EFFORTS.map((reasoning_effort) => render([USER], { reasoning_effort }));
  const reasoningTags = REASONING_TAGS.find(({ open }) => tokenizer.mentions(open));
  const tags = [...CALL_FORMATS[format ?? "hermes"].tags, reasoningTags?.open, reasoningTags?.close];
  return {
    format,
    takesJsonText: CALL_FORMATS[format ?? "hermes"].sample.test(
      renderCalls(["call00001"], '{"key": "value"}'),
    ),
    takesParallelCalls: renderCalls(["call00001", "call00002"]) !== "",
    takesAnyId: renderCalls(["call_1"]) !== "",
    takesSystem: render([SYSTEM, USER]).includes(SYSTEM.content),
    takesSystemWithResults: renderCalls(["call00001"], undefined, [SYSTEM]).includes(SYSTEM.content),
    takesLateSystem: [SYSTEM, LATE_SYSTEM].every(({ content }) => withLateSystem.includes(content)),
    takesRepeatedUser: render([USER, USER]) !== "",
    efforts: new Set(byEffort).size > 1 ? REASONING_EFFORTS.filter((_, index) => byEffort[index]) : [],
    reasoningTags,
    spelt: [...tokenizer.controlTokens].filter(([, spelling]) => tags.includes(spelling)).map(([id]) => id),
  };
}
