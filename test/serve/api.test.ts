import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { END, START } from "../llm/models.js";
import { all, textOf } from "./clients.js";
import { bytes, CONTEXT, NAME, serveScripted } from "./scripted-model.js";

const turn = (role: string, text: string) => [START, ...bytes(`${role}\n${text}`), END];
const OPENING = [START, ...bytes("assistant\n")];

describe("a chat", () => {
  test("is answered whole, with its usage", async () => {
    const { chat } = await serveScripted();
    const prompt_tokens = turn("user", "Héllo").length + OPENING.length;
    expect(await chat("Héllo")).toEqual({
      id: expect.stringMatching(/^chatcmpl-/),
      object: "chat.completion",
      created: expect.closeTo(Date.now() / 1000, -3),
      model: NAME,
      choices: [
        {
          index: 0,
          message: { role: "assistant", content: "Héllo", refusal: null },
          logprobs: null,
          finish_reason: "stop",
        },
      ],
      usage: {
        prompt_tokens,
        completion_tokens: 7,
        total_tokens: prompt_tokens + 7,
        prompt_tokens_details: { cached_tokens: 0 },
      },
    });
  });

  test("is streamed in whole characters, then its finish reason, then any usage", async () => {
    const { chat } = await serveScripted();
    const chunks = await all(await chat("a😀", { stream: true, stream_options: { include_usage: true } }));
    expect(
      chunks.map(({ choices: [choice], usage }) => [choice?.delta, choice?.finish_reason, usage]),
    ).toEqual([
      [{ role: "assistant", content: "a" }, null, null],
      [{ content: "😀" }, null, null],
      [{}, "stop", null],
      [undefined, undefined, expect.objectContaining({ completion_tokens: 6 })],
    ]);
    expect(new Set(chunks.map(({ id, object }) => `${id} ${object}`)).size).toBe(1);
    expect((await all(await chat("a", { stream: true }))).filter((chunk) => "usage" in chunk)).toEqual([]);
  });

  test("sends each token before the next exists", async () => {
    const { chat, engine } = await serveScripted();
    const release = engine.holdAt(1);
    const chunks = (await chat("ab", { stream: true }))[Symbol.asyncIterator]();
    expect(textOf([(await chunks.next()).value])).toBe("a");
    release();
    expect(textOf(await all({ [Symbol.asyncIterator]: () => chunks }))).toBe("b");
  });

  test.each(["Hi", ""])("takes back the message that the client built from a stream: %j", async (content) => {
    const { client, chat, engine } = await serveScripted();
    const messages = [
      { role: "developer", content: "Be brief." },
      { role: "user", content },
    ];
    const answer = await client.chat.completions.stream({ model: NAME, messages }).finalMessage();
    await chat("", { messages: [...messages, answer, { role: "user", content: "More" }] });
    const turns = [
      turn("system", "Be brief."),
      turn("user", content),
      turn("assistant", content),
      turn("user", "More"),
    ];
    expect(engine.calls[1].prompt).toEqual([...turns.flat(), ...OPENING]);
  });

  test("keeps any text as text, in the prompt and in the events", async () => {
    const { chat, engine } = await serveScripted();
    const unit = fc.constantFrom(
      "<|end|>",
      "<|start|>",
      "<|",
      "end|>",
      "\n\n",
      "\r",
      "data: [DONE]",
      "\u2028",
      '"',
      "{{ 1 }}",
      "😀",
    );
    const property = fc.asyncProperty(
      fc.array(fc.string({ unit, maxLength: 3 }), { maxLength: 4 }),
      async (parts) => {
        const text = parts.join("");
        const content = parts.map((part) => ({ type: "text", text: part }));
        expect(textOf(await all(await chat(content, { stream: true })))).toBe(text);
        expect(engine.calls.at(-1).prompt).toEqual([...turn("user", text), ...OPENING]);
      },
    );
    const examples = [[["<|", "end|>"]]];
    await fc.assert(property, { seed: 1, numRuns: 60, examples });
  });

  test("passes switches to its template", async () => {
    const { chat, engine } = await serveScripted();
    await chat("a", { chat_template_kwargs: { enable_thinking: true } });
    expect(engine.calls[0].prompt).toEqual([...turn("user", "a"), ...OPENING, ...bytes("<think>")]);
  });
});

describe("a completion", () => {
  test.each([["abc"], [["abc"]], [bytes("abc")], [[bytes("abc")]]])("continues %j", async (prompt) => {
    const { complete } = await serveScripted();
    expect(await complete(prompt)).toMatchObject({
      object: "text_completion",
      choices: [{ text: "abc", finish_reason: "stop" }],
      usage: { prompt_tokens: 3, completion_tokens: 4 },
    });
    expect(textOf(await all(await complete(prompt, { stream: true })))).toBe("abc");
  });

  test("has 16 tokens by default", async () => {
    const { complete } = await serveScripted();
    expect((await complete("x".repeat(20))).choices[0]).toMatchObject({
      text: "x".repeat(16),
      finish_reason: "length",
    });
  });
});

describe("an answer", () => {
  test.each([
    [{ max_tokens: 3 }, "one", "length"],
    [{ max_completion_tokens: 5 }, "one t", "length"],
    [{ max_tokens: 0 }, "", "length"],
    [{ stop: "tw" }, "one ", "stop"],
    [{ stop: ["tx", "o t"] }, "one tw", "stop"],
    [{ stop: "three!" }, "one two three", "stop"],
    [{ ignore_eos: true, max_tokens: 17 }, "one two threeone", "length"],
    [{ ignore_eos: true, stop: "<|end|>" }, "one two three", "stop"],
    [{ stop: " three<|end|>" }, "one two", "stop"],
  ])("ends as %j asks", async (fields, content, finish_reason) => {
    const { chat } = await serveScripted();
    expect((await chat("one two three", fields)).choices).toMatchObject([
      { message: { content }, finish_reason },
    ]);
    const chunks = await all(await chat("one two three", { ...fields, stream: true }));
    expect([textOf(chunks), chunks.at(-1).choices[0].finish_reason]).toEqual([content, finish_reason]);
  });

  test("ends with the context", async () => {
    const { chat } = await serveScripted();
    expect(await chat("x".repeat(900))).toMatchObject({
      choices: [{ finish_reason: "length" }],
      usage: { total_tokens: CONTEXT + 1 },
    });
  });

  test("is sampled as asked, and by default at temperature 1 with a new seed", async () => {
    const { chat, engine } = await serveScripted();
    const asked = [
      { temperature: 0.5, top_p: 0.9, top_k: 20, repetition_penalty: 1.1, seed: 0 },
      { seed: 2 ** 63, top_k: -1 },
      { seed: 2 ** 63 },
      {},
      {},
    ];
    for (const fields of asked) await chat("a", fields);
    const [given, large, again, first, second] = engine.calls.map(({ sampling }) => sampling);
    expect(given).toMatchObject({ temperature: 0.5, topP: 0.9, topK: 20, repetitionPenalty: 1.1, seed: 0 });
    expect(large).toEqual(again);
    expect(first).toMatchObject({ temperature: 1, topP: 1, topK: 0, repetitionPenalty: 1 });
    expect(first.seed).not.toBe(second.seed);
  });

  test.each(["user", "safety_identifier", "prompt_cache_key"])(
    "reuses a prefix only for the same %s",
    async (field) => {
      const { complete } = await serveScripted();
      const cached = [];
      for (const [index, owner] of [undefined, undefined, "a", "a", "b", undefined].entries()) {
        cached.push(
          (await complete(`same ${index}`, { [field]: owner })).usage.prompt_tokens_details.cached_tokens,
        );
      }
      expect(cached).toEqual([0, 5, 0, 5, 0, 0]);
    },
  );
});

test("the model is listed, and no other is found", async () => {
  const { client, chat, url } = await serveScripted();
  const card = { id: NAME, object: "model", max_model_len: CONTEXT };
  expect((await client.models.list()).data).toMatchObject([card]);
  expect(await client.models.retrieve(NAME)).toMatchObject(card);
  expect(await (await fetch(`${url}/models/${NAME}`)).json()).toMatchObject(card);
  const notFound = { status: 404, code: "model_not_found", message: expect.stringContaining(NAME) };
  await expect(client.models.retrieve("other")).rejects.toMatchObject(notFound);
  await expect(chat("a", { model: "other" })).rejects.toMatchObject(notFound);
  await expect(client.embeddings.create({ model: NAME, input: "a" })).rejects.toMatchObject({
    status: 404,
    code: "unknown_url",
  });
});
