// Tools, reasoning and schemas in the three chat dialects, through their official clients and the AI SDK.
import { createOpenAI } from "@ai-sdk/openai";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { generateText, stepCountIs, streamText, tool } from "ai";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { KernelError } from "../../lib/base/errors.js";
import { all, textOf } from "./clients.js";
import { NAME, serveScripted } from "./scripted-model.js";

/** Has the tags of Qwen3's, and keeps all reasoning. */
const TEMPLATE = `
{%- if tools %}<|start|>tools
{% for tool in tools %}{{ tool | tojson }}{% endfor %} Call as <tool_call>{"name": …, "arguments": …}</tool_call><|end|>{% endif %}
{%- for m in messages %}<|start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}<|start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}`;

const callOf = (city: string, name = "weather") =>
  `<tool_call>\n{"name": "${name}", "arguments": {"city": "${city}"}}\n</tool_call>`;
const FIRST = `<think>Two cities.</think>Looking.${callOf("Zürich")}${callOf("Oslo")}`;
/** How the second prompt of every client must end. */
const HISTORY = `[user\nWeather?][assistant\n${FIRST}][tool\nWet in Zürich][tool\nWet in Oslo][assistant\n`;

const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const WEATHER = { name: "weather", description: "Tells the weather.", parameters };
const weatherIn = ({ city }) => `Wet in ${city}`;
const QUESTION = { role: "user", content: "Weather?" };

const serve = (
  reply = (prompt: string) => (prompt.includes("Wet in") ? "Take a coat." : FIRST),
  options = {},
) => serveScripted({ template: TEMPLATE, reply, maxContext: 4000, ...options });

describe.each([false, true])("a tool loop with reasoning and parallel calls, streamed: %s", (streams) => {
  test("runs in chat completions", async () => {
    const { client, calls, chat } = await serve();
    const request = { model: NAME, messages: [QUESTION], tools: [{ type: "function", function: WEATHER }] };
    const { completions } = client.chat;
    const { choices, usage } = await (streams
      ? completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion()
      : completions.create(request));
    const [{ message, finish_reason }] = choices;
    expect([finish_reason, usage.completion_tokens_details.reasoning_tokens]).toEqual([
      "tool_calls",
      "<think>Two cities.</think>".length,
    ]);
    if (streams) {
      // The official client does not join the pieces of a field that OpenAI lacks.
      const chunks = await all(await chat("", { ...request, stream: true }));
      message.reasoning_content = chunks
        .map(({ choices }) => choices[0].delta.reasoning_content ?? "")
        .join("");
    }
    const results = message.tool_calls.map(({ id, function: call }) => ({
      role: "tool",
      tool_call_id: id,
      content: weatherIn(JSON.parse(call.arguments)),
    }));
    const second = await completions.create({ ...request, messages: [QUESTION, message, ...results] });
    expect(second.choices).toMatchObject([{ message: { content: "Take a coat." }, finish_reason: "stop" }]);
    expect(calls.at(-1).text).toContain(HISTORY);
  });

  test("runs in Responses", async () => {
    const { client, calls } = await serve();
    const respond = (input) => {
      const request = { model: NAME, input, tools: [{ type: "function", ...WEATHER }], store: false };
      return streams ? client.responses.stream(request).finalResponse() : client.responses.create(request);
    };
    const { output } = await respond("Weather?");
    expect(output.map(({ type, status }) => `${status} ${type}`)).toEqual(
      ["reasoning", "message", "function_call", "function_call"].map((type) => `completed ${type}`),
    );
    const results = output.slice(2).map(({ call_id, arguments: text }) => ({
      type: "function_call_output",
      call_id,
      output: weatherIn(JSON.parse(text)),
    }));
    expect(await respond([QUESTION, ...output, ...results])).toMatchObject({
      status: "completed",
      output_text: "Take a coat.",
    });
    expect(calls[1].text).toContain(HISTORY);
  });

  test.each([undefined, false])("runs in the AI SDK, with store: %s", async (store) => {
    const { url, calls } = await serve();
    const result = await (streams ? streamText : generateText)({
      model: createOpenAI({ baseURL: url, apiKey: "unused" })(NAME),
      prompt: "Weather?",
      tools: { weather: tool({ inputSchema: z.object({ city: z.string() }), execute: weatherIn }) },
      stopWhen: stepCountIs(3),
      providerOptions: { openai: { store } },
    });
    expect([await result.text, (await result.steps)[0].reasoningText]).toEqual([
      "Take a coat.",
      "Two cities.",
    ]);
    expect(calls[1].text).toContain(HISTORY);
  });

  test("runs in Anthropic's tool runner, which first asks for a thread", async () => {
    const { anthropic, calls } = await serve();
    const inputSchema = z.object({ city: z.string() });
    const { content } = await anthropic.beta.messages.toolRunner({
      model: NAME,
      max_tokens: 1000,
      stream: streams,
      thinking: { type: "adaptive" },
      messages: [QUESTION],
      tools: [betaZodTool({ ...WEATHER, inputSchema, run: weatherIn })],
    });
    expect(content).toMatchObject([{ text: "Take a coat." }]);
    expect(calls.at(-1).text).toContain(HISTORY);
  });

  test("runs in Messages", async () => {
    const { anthropic, calls } = await serve();
    const requestFor = (messages) => ({
      model: NAME,
      messages,
      system: [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral" } }],
      tools: [{ name: "weather", input_schema: parameters }],
      thinking: { type: "enabled", budget_tokens: 1024 },
    });
    const respond = (messages) => {
      const request = { ...requestFor(messages), max_tokens: 2000 };
      return streams ? anthropic.messages.stream(request).finalMessage() : anthropic.messages.create(request);
    };
    const { content, stop_reason, usage } = await respond([QUESTION]);
    expect([stop_reason, ...content.map(({ type }) => type)]).toEqual([
      "tool_use",
      "thinking",
      "text",
      "tool_use",
      "tool_use",
    ]);
    expect(await anthropic.messages.countTokens(requestFor([QUESTION]))).toEqual({
      input_tokens: usage.input_tokens,
    });
    const results = content
      .slice(2)
      .map(({ id, input }) => ({ type: "tool_result", tool_use_id: id, content: weatherIn(input) }));
    const second = await respond([
      QUESTION,
      { role: "assistant", content },
      { role: "user", content: results },
    ]);
    expect(second).toMatchObject({ content: [{ text: "Take a coat." }], stop_reason: "end_turn" });
    expect(calls[1].text).toContain(`[system\nBe brief.]${HISTORY}`);
    expect(second.usage.cache_read_input_tokens).toBeGreaterThan(0);
    expect(second.usage.cache_read_input_tokens + second.usage.input_tokens).toBe(calls[1].prompt.length);
  });
});

describe("each dialect's spelling reaches the model", () => {
  const schema = {
    type: "object",
    properties: { ok: { const: true } },
    required: ["ok"],
    additionalProperties: false,
  };
  const PING = { name: "ping", parameters: schema };
  const ask = async ({ chat, client, anthropic }, [inChat, inResponses, inMessages]) => ({
    message: (await chat("Hi", inChat)).choices[0].message,
    output: (await client.responses.create({ model: NAME, input: "Hi", ...inResponses })).output,
    content: (
      await anthropic.messages.create({ model: NAME, messages: [QUESTION], max_tokens: 500, ...inMessages })
    ).content,
  });
  const OK = expect.stringMatching(/^\{\s*"ok":\s*true\s*\}$/);
  const withTools = (inChat, inResponses, inMessages) => [
    { tools: [{ type: "function", function: PING }], ...inChat },
    { tools: [{ type: "function", ...PING }], ...inResponses },
    { tools: [{ name: "ping", input_schema: schema }], ...inMessages },
  ];

  test("for a schema", async () => {
    const answers = await ask(await serve(() => '{"no": 0}', { defaults: { temperature: 0 } }), [
      { response_format: { type: "json_schema", json_schema: { name: "a", schema, strict: true } } },
      { text: { format: { type: "json_schema", name: "a", schema } } },
      { output_config: { format: { type: "json_schema", schema } } },
    ]);
    expect(answers).toMatchObject({
      message: { content: OK },
      output: [{ content: [{ text: OK }] }],
      content: [{ text: OK }],
    });
  });

  test.each([
    [
      { type: "function", function: { name: "ping" } },
      { type: "function", name: "ping" },
      { type: "tool", name: "ping" },
    ],
    ["required", "required", { type: "any" }],
  ])("for one forced call: %j", async (inChat, inResponses, inMessages) => {
    const answers = await ask(
      await serve(() => "<tool is not needed", { defaults: { temperature: 0 } }),
      withTools(
        { tool_choice: inChat, parallel_tool_calls: false },
        { tool_choice: inResponses, parallel_tool_calls: false },
        { tool_choice: { ...inMessages, disable_parallel_tool_use: true } },
      ),
    );
    expect(answers).toMatchObject({
      message: { content: null, tool_calls: [{ function: { name: "ping", arguments: OK } }] },
      output: [{ name: "ping", arguments: OK }],
      content: [{ name: "ping", input: { ok: true } }],
    });
  });

  test("for only one required call, from a model that was not trained to make several", async () => {
    const call = `<tool_call>\n{"name": "ping", "arguments": ${OK}}\n</tool_call>`;
    const template = "{% for m in messages %}<|start|>{{ m.content }}<|end|>{% endfor %}";
    const answers = await ask(
      await serve(() => `${call}\n${call}`, { template, defaults: { temperature: 0 } }),
      withTools({ tool_choice: "required" }, { tool_choice: "required" }, { tool_choice: { type: "any" } }),
    );
    expect(
      [answers.message.tool_calls, answers.output, answers.content].map((calls) => calls.length),
    ).toEqual([1, 1, 1]);
  });

  test("for no reasoning, which is the default of Messages", async () => {
    const server = await serve(() => "Yes");
    await ask(server, [{ reasoning_effort: "none" }, { reasoning: { effort: "none" } }, {}]);
    expect(server.calls.map(({ text }) => text.endsWith("<think></think>"))).toEqual([true, true, true]);
  });
});

test("chat completions take the optional fields that Continue and Open WebUI send", async () => {
  const { chat, calls } = await serve();
  const call = {
    index: 0,
    id: "1",
    type: "function",
    function: { name: "weather", arguments: '{"city":"Oslo"}' },
  };
  const answer = {
    role: "assistant",
    content: " ",
    reasoning: "Hm.",
    reasoning_details: [],
    tool_calls: [call],
  };
  const chunks = await chat("", {
    messages: [QUESTION, answer, { role: "tool", tool_call_id: "1", content: "Wet in Oslo" }],
    tools: [{ type: "function", function: { ...WEATHER, strict: null } }],
    prediction: { type: "content", content: "Take" },
    max_tokens: 4096,
    stream: true,
    stream_options: { include_usage: true },
  });
  expect(textOf(await all(chunks))).toBe("Take a coat.");
  expect(calls[0].text).toContain(`<think>Hm.</think> ${callOf("Oslo")}`);
});

test("a forced call streams its arguments, and is not passed off as complete when it is cut off", async () => {
  const { client, anthropic } = await serve(() => callOf("Oslo"));
  const limit = callOf("Oslo").indexOf("slo");
  const tools = [{ type: "function", ...WEATHER }];
  const stream = client.responses.stream({
    model: NAME,
    input: "a",
    tools,
    tool_choice: "required",
    max_output_tokens: limit,
  });
  expect((await stream.finalResponse()).output).toMatchObject([
    { status: "incomplete", arguments: '{"city": "O' },
  ]);
  const message = await anthropic.messages.create({
    model: NAME,
    messages: [QUESTION],
    tools: [{ name: "weather", input_schema: parameters }],
    tool_choice: { type: "any" },
    max_tokens: limit,
  });
  expect([message.stop_reason, message.content[0].input]).toEqual(["max_tokens", {}]);
});

describe("Responses", () => {
  test("numbers its events, and tells of an answer that is cut off", async () => {
    const { client } = await serveScripted();
    const events = await all(
      await client.responses.create({ model: NAME, input: "abc", max_output_tokens: 1, stream: true }),
    );
    expect(events.map(({ sequence_number, type }) => `${sequence_number} ${type}`)).toEqual(
      [
        "created",
        "in_progress",
        "output_item.added",
        "content_part.added",
        "output_text.delta",
        "output_text.done",
        "content_part.done",
        "output_item.done",
        "incomplete",
      ].map((name, index) => `${index} response.${name}`),
    );
    expect(events.at(-1).response).toMatchObject({
      incomplete_details: { reason: "max_output_tokens" },
      output: [{ status: "incomplete", content: [{ text: "a" }] }],
      usage: { output_tokens: 1 },
    });
  });

  test("gives logprobs", async () => {
    const { client } = await serveScripted();
    const { output } = await client.responses.create({
      model: NAME,
      input: "ab",
      include: ["message.output_text.logprobs"],
    });
    expect(output[0].content[0].logprobs).toMatchObject([{ token: "a" }, { token: "b" }]);
  });

  test("calls a function in a namespace, as Codex declares them", async () => {
    const { client, calls } = await serve(() => callOf("Oslo", "sky__weather"));
    const tools = [
      { type: "namespace", name: "sky", description: "", tools: [{ type: "function", ...WEATHER }] },
    ];
    const { output } = await client.responses.create({ model: NAME, input: "Weather?", tools });
    expect(output).toMatchObject([{ type: "function_call", namespace: "sky", name: "weather" }]);
    const result = { type: "function_call_output", call_id: output[0].call_id, output: "Wet" };
    await client.responses.create({ model: NAME, input: [QUESTION, ...output, result], tools });
    expect(calls[1].text).toContain(callOf("Oslo", "sky__weather"));
  });

  test("keeps no item under store: false, and bounds what references add to a body", async () => {
    const { client, calls } = await serveScripted({ maxBody: 5000 });
    const referTo = async (store: boolean, times: number) => {
      const { output } = await client.responses.create({ model: NAME, input: "x".repeat(100), store });
      const input = [...Array(times).fill({ type: "item_reference", id: output[0].id }), QUESTION];
      return client.responses.create({ model: NAME, input });
    };
    await expect(referTo(false, 1)).rejects.toMatchObject({
      status: 404,
      code: "item_not_found",
      param: "input.0",
    });
    await expect(referTo(true, 40)).rejects.toMatchObject({ status: 413 });
    // This many go to the worker thread.
    await referTo(true, 7);
    expect(calls.at(-1).text).toContain(`[assistant\n${"x".repeat(700)}]`);
  });

  test.each([
    ["previous_response_id", { previous_response_id: "resp_1" }],
    ["truncation", { truncation: "auto" }],
    ["tools.0.type", { tools: [{ type: "web_search" }] }],
    ["input.0.content.0.type", { input: [{ role: "user", content: [{ type: "input_image" }] }] }],
  ])("refuses %s", async (param, fields) => {
    const { client } = await serveScripted();
    await expect(client.responses.create({ model: NAME, input: "a", ...fields })).rejects.toMatchObject({
      status: 400,
      code: "unsupported_parameter",
      param,
    });
  });
});

describe("Messages", () => {
  const request = { model: NAME, max_tokens: 100, messages: [QUESTION] };

  test.each([
    [
      { stop_sequences: ["zz", "th"] },
      { stop_reason: "stop_sequence", stop_sequence: "th", content: [{ text: "Wea" }] },
    ],
    [{ max_tokens: 2 }, { stop_reason: "max_tokens", stop_sequence: null, content: [{ text: "We" }] }],
  ])("says why it stopped: %j", async (fields, expected) => {
    const { anthropic } = await serveScripted();
    expect(await anthropic.messages.create({ ...request, ...fields })).toMatchObject(expected);
    expect(await anthropic.messages.stream({ ...request, ...fields }).finalMessage()).toMatchObject(expected);
  });

  test("takes its key as x-api-key, and has errors of its own shape", async () => {
    const { anthropic } = await serveScripted({ apiKey: "secret" });
    const failure = (status: number, type: string, text: string) => ({
      status,
      error: { type: "error", error: { type, message: expect.stringContaining(text) } },
    });
    await expect(anthropic.withOptions({ apiKey: "wrong" }).messages.create(request)).rejects.toMatchObject(
      failure(401, "authentication_error", "wrong"),
    );
    await expect(anthropic.messages.create({ ...request, model: "other" })).rejects.toMatchObject(
      failure(404, "not_found_error", NAME),
    );
    const prefilled = [QUESTION, { role: "assistant", content: "It" }];
    await expect(anthropic.messages.create({ ...request, messages: prefilled })).rejects.toMatchObject(
      failure(400, "invalid_request_error", "messages.1.role"),
    );
  });

  test("counts a prompt that is longer than the context", async () => {
    const { anthropic } = await serveScripted();
    const messages = [{ role: "user", content: "a".repeat(1500) }];
    expect((await anthropic.messages.countTokens({ model: NAME, messages })).input_tokens).toBe(1518);
  });

  test("reuses a prefix only for the same user_id", async () => {
    const { anthropic } = await serveScripted();
    const cached = [];
    for (const user_id of ["a", "b", "a"])
      cached.push(
        (await anthropic.messages.create({ ...request, metadata: { user_id } })).usage
          .cache_read_input_tokens > 0,
      );
    expect(cached).toEqual([false, false, true]);
  });
});

test("a failure in mid-answer reaches the clients of Responses and Messages", async () => {
  const { client, anthropic, failAfter } = await serveScripted();
  const error = new KernelError("KERNEL_FAILED", "The logits are not finite.");
  failAfter(2, error);
  await expect(client.responses.stream({ model: NAME, input: "abc" }).finalResponse()).rejects.toThrow(
    "not finite",
  );
  failAfter(2, error);
  await expect(
    anthropic.messages.stream({ model: NAME, max_tokens: 9, messages: [QUESTION] }).finalMessage(),
  ).rejects.toThrow("not finite");
});

test("no value at any place in a request makes the server fail", async () => {
  const { url, errors } = await serve(() => "a");
  const call = { name: "weather", arguments: "{}" };
  const bodies = {
    "chat/completions": {
      messages: [
        QUESTION,
        { role: "assistant", tool_calls: [{ id: "1", function: call }] },
        { role: "tool", tool_call_id: "1", content: "a" },
      ],
      tools: [{ type: "function", function: WEATHER }],
      tool_choice: "auto",
      response_format: { type: "text" },
    },
    responses: {
      input: [
        QUESTION,
        { type: "reasoning", summary: [] },
        { type: "function_call", call_id: "1", ...call },
        { type: "function_call_output", call_id: "1", output: "a" },
      ],
      tools: [{ type: "function", ...WEATHER }],
      text: { format: { type: "text" } },
    },
    messages: {
      messages: [
        QUESTION,
        { role: "assistant", content: [{ type: "tool_use", id: "1", name: "weather", input: {} }] },
        { role: "user", content: [{ type: "tool_result", tool_use_id: "1" }] },
      ],
      tools: [{ name: "weather", input_schema: parameters }],
      thinking: { type: "disabled" },
    },
  };
  const property = fc.asyncProperty(
    fc.constantFrom(...Object.keys(bodies)),
    fc.nat(),
    fc.jsonValue({ maxDepth: 2 }),
    async (path, pick, value) => {
      const body = { model: NAME, ...bodies[path] };
      let places = 0;
      JSON.stringify(body, (_, inner) => (places++, inner));
      let countdown = pick % places;
      const response = await fetch(`${url}/${path}`, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(body, (_, inner) => (countdown-- === 0 ? value : inner)),
      });
      expect([200, 400, 404], await response.text()).toContain(response.status);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(errors).toEqual([]);
});
