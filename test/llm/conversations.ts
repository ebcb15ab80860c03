// Varied chats, to render with real templates.
import fc from "fast-check";

const weather = {
  name: "get_weather",
  description: 'Tomorrow\'s <weather> & "more", in °C',
  parameters: {
    type: "object",
    properties: {
      city: { type: "string", description: "Such as Zürich", enum: ["Zürich", "東京"] },
      days: { type: "integer", description: "How many", default: 1, minimum: 0.5 },
      units: { type: "array", description: "", items: { type: "string" }, nullable: true },
      Area: { type: "object", description: "A\nbox", properties: { km: { type: "number" } }, required: [] },
    },
    required: ["city"],
  },
};
const tools = [{ type: "function", function: weather }];
const values = { city: "It's 東京\n", days: 2, exact: true, near: null, km: 1e-7, units: ["a", { b: [] }] };
const call = (id: string, given: unknown) => ({
  id,
  type: "function",
  function: { name: weather.name, arguments: given },
});

const PIECES = [
  "Hi",
  "é😀",
  " ",
  "\n",
  "\n\n",
  "\t",
  "\ufeff",
  "\x1f",
  "\x85",
  "'",
  '"',
  "\\",
  "{{ 1 }}",
  "/no_think",
];
const MARKERS = ["<think>", "</think>", "<tool_response>", "</tool_response>", "<|im_end|>"];
const text = fc.string({ unit: fc.constantFrom(...PIECES, ...MARKERS), maxLength: 6 });
const message = (role: string, content: fc.Arbitrary<unknown> = text, more = {}) =>
  fc.record({ role: fc.constant(role), content, ...more }, { requiredKeys: ["role", "content"] });
const around = (open: string, close: string) => fc.tuple(text, text).map(([a, b]) => open + a + close + b);

const user = message(
  "user",
  fc.oneof(
    text,
    text,
    text.map((inner) => `<tool_response>${inner}</tool_response>`),
  ),
);
const answer = fc.oneof(
  message("assistant", fc.oneof(text, around("<think>\n", "\n</think>\n\n"))),
  message("assistant", text, { reasoning_content: text, thinking: text }),
);
const toolUse = fc
  .tuple(
    fc.oneof(text, fc.constant(null)),
    fc.constantFrom(values, {}, JSON.stringify(values)),
    fc.integer({ min: 1, max: 2 }),
    text,
  )
  .map(([content, given, count, result]) => {
    const ids = ["call00001", "call00002"].slice(0, count);
    return [
      { role: "assistant", content, tool_calls: ids.map((id) => call(id, given)) },
      ...ids.map((id) => ({ role: "tool", tool_call_id: id, name: weather.name, content: result })),
    ];
  });
const maybe = (part) => fc.oneof(fc.constant([]), part);

const conversation = fc.record(
  {
    messages: fc
      .tuple(
        maybe(message("system")),
        fc.array(fc.tuple(user, maybe(toolUse), answer), { maxLength: 2 }),
        user,
        maybe(toolUse),
      )
      .map((parts) => parts.flat(3)),
    tools: fc.constant(tools),
    documents: fc.constant([{ title: "A", text: "b", doc_id: 1 }]),
    enable_thinking: fc.boolean(),
    add_generation_prompt: fc.boolean(),
  },
  { requiredKeys: ["messages"] },
);

/** Each is `messages` with the other variables of a template. */
export const conversations = (count: number) => [
  { messages: [{ role: "user", content: "Hi" }] },
  ...fc.sample(conversation, { seed: 1, numRuns: count - 1 }),
];
