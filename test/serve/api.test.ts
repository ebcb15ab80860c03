import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { settingsOf } from "../../lib/llm/sampling/options.js";
import { END, START } from "../llm/models.js";
import { bytes } from "../llm/scripted-executor.js";
import { all, textOf } from "./clients.js";
import { CONTEXT, NAME, serveScripted } from "./scripted-model.js";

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
        completion_tokens_details: { reasoning_tokens: 0 },
      },
    });
  });

  test("is streamed in whole characters, then its finish reason, then any usage", async () => {
    const { chat, holdAfter } = await serveScripted();
    const release = holdAfter(3);
    const stream = await chat("a😀", { stream: true, stream_options: { include_usage: true } });
    release();
    const chunks = await all(stream);
    expect(
      chunks.map(({ choices: [choice], usage }) => [choice?.delta, choice?.finish_reason, usage]),
    ).toEqual([
      [{ role: "assistant", content: "" }, null, null],
      [{ content: "a" }, null, null],
      [{ content: "😀" }, null, null],
      [{}, "stop", null],
      [undefined, undefined, expect.objectContaining({ completion_tokens: 6 })],
    ]);
    expect(new Set(chunks.map(({ id, object }) => `${id} ${object}`)).size).toBe(1);
    expect((await all(await chat("a", { stream: true }))).filter((chunk) => "usage" in chunk)).toEqual([]);
  });

  test("sends the tokens that it has without waiting for the next", async () => {
    const { chat, holdAfter } = await serveScripted();
    const release = holdAfter(3);
    let text = "";
    for await (const chunk of await chat("abcd", { stream: true })) {
      text += textOf([chunk]);
      if (text === "abc") release();
    }
    expect(text).toBe("abcd");
  });

  test.each(["Hi", ""])("takes back the message that the client built from a stream: %j", async (content) => {
    const { client, chat, calls } = await serveScripted();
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
    expect(calls[1].prompt).toEqual([...turns.flat(), ...OPENING]);
  });

  test("keeps any text as text, in the prompt and in the events", async () => {
    const { chat, calls } = await serveScripted();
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
        expect(calls.at(-1).prompt).toEqual([...turn("user", text), ...OPENING]);
      },
    );
    const examples = [[["<|", "end|>"]]];
    await fc.assert(property, { seed: 1, numRuns: 60, examples });
  });

  test("passes switches to its template", async () => {
    const { chat, calls } = await serveScripted();
    await chat("a", { chat_template_kwargs: { greet: true } });
    expect(calls[0].prompt).toEqual([...turn("user", "a"), ...OPENING, ...bytes("Hello. ")]);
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

describe("several answers", () => {
  /** Joins each choice's streamed pieces. */
  const joined = (chunks) =>
    chunks.reduce((texts, chunk) => {
      for (const { index } of chunk.choices) texts[index] = (texts[index] ?? "") + textOf([chunk]);
      return texts;
    }, []);

  test.each([1, 4])("come in the order of their prompts, %i at a time", async (sequences) => {
    const { complete, calls } = await serveScripted({ sequences });
    const texts = ["long one", "long one", "é", "é", "c", "c"];
    const prompts = ["long one", "é", bytes("c")];
    expect(await complete(prompts, { n: 2, seed: 5 })).toMatchObject({
      choices: texts.map((text, index) => ({ index, text, finish_reason: "stop" })),
      usage: { prompt_tokens: 11, completion_tokens: 28 },
    });
    expect(calls.map(({ options }) => options.seed)).toEqual([5, 6, 5, 6, 5, 6]);
    expect(joined(await all(await complete(prompts, { n: 2, stream: true })))).toEqual(texts);
  });

  test("to a chat each start with a role", async () => {
    const { client } = await serveScripted({ sequences: 4 });
    const stream = client.chat.completions.stream({
      model: NAME,
      messages: [{ role: "user", content: "Hi" }],
      n: 20,
    });
    expect((await stream.finalChatCompletion()).choices).toMatchObject(
      Array(20).fill({ message: { role: "assistant", content: "Hi" } }),
    );
  });

  test("let another request in before they are all done", async () => {
    const { complete, calls, holdAfter, runner } = await serveScripted();
    const release = holdAfter(1);
    const many = await complete("many", { n: 8, stream: true });
    const one = complete("one");
    await expect.poll(() => runner.activity.waiting).toBe(1);
    release();
    await Promise.all([one, all(many)]);
    expect(calls.findIndex(({ text }) => text === "one")).toBe(1);
  });
});

describe("logprobs", () => {
  // The scripted token has the logit 30, and the 299 others 0.
  const [LIKELY, UNLIKELY] = [expect.closeTo(0), expect.closeTo(-30)];

  test("of a chat cover every token, whole or streamed", async () => {
    const { chat, client } = await serveScripted();
    const fields = { logprobs: true, top_logprobs: 2 };
    const { content } = (await chat("aé", fields)).choices[0].logprobs;
    expect(content.map(({ token }) => token)).toEqual(["a", "bytes:\\xc3", "bytes:\\xa9", "<|end|>"]);
    expect(content[1]).toMatchObject({
      logprob: LIKELY,
      bytes: [0xc3],
      top_logprobs: [{ bytes: [0xc3], logprob: LIKELY }, { logprob: UNLIKELY }],
    });
    const request = { model: NAME, messages: [{ role: "user", content: "aé" }], n: 2, ...fields };
    const { choices } = await client.chat.completions.stream(request).finalChatCompletion();
    expect(choices.map(({ logprobs }) => logprobs.content)).toEqual([content, content]);
  });

  test.each([
    ["aé", 0, "aé"],
    [bytes("aé"), 1, "aéa"],
  ])("of the echoed prompt %j come first, whole or streamed", async (prompt, max_tokens, text) => {
    const { complete } = await serveScripted();
    const fields = { echo: true, logprobs: 1, max_tokens };
    const [choice] = (await complete(prompt, fields)).choices;
    const cut = (list: unknown[]) => list.slice(0, 3 + max_tokens);
    expect(choice).toMatchObject({
      text,
      logprobs: {
        tokens: cut(["a", "bytes:\\xc3", "bytes:\\xa9", "a"]),
        token_logprobs: cut([null, UNLIKELY, UNLIKELY, LIKELY]),
        top_logprobs: cut([null, { "\0": LIKELY, "bytes:\\xc3": UNLIKELY }, { "\0": LIKELY }, { a: LIKELY }]),
        text_offset: cut([0, 1, 1, 2]),
      },
    });
    const chunks = await all(await complete(prompt, { ...fields, stream: true }));
    expect(textOf(chunks)).toBe(text);
    for (const [key, list] of Object.entries(choice.logprobs))
      expect(chunks.flatMap(({ choices }) => choices[0].logprobs[key])).toEqual(list);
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
    [{ stop_token_ids: bytes("w") }, "one t", "stop"],
    [{ stop_token_ids: bytes("z") }, "one two three", "stop"],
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

  test("is sampled as asked", async () => {
    const { chat, calls } = await serveScripted();
    const asked = [
      { temperature: 0.5, top_p: 0.9, top_k: 20, repetition_penalty: 1.1, seed: 0 },
      { min_p: 0.1, presence_penalty: 1, frequency_penalty: -1 },
      { seed: 2 ** 63, top_k: -1 },
      { seed: 2 ** 63 },
    ];
    for (const fields of asked) await chat("a", fields);
    const [given, penalized, large, again] = calls.map(({ options }) => options);
    expect(given).toMatchObject({ temperature: 0.5, topP: 0.9, topK: 20, repetitionPenalty: 1.1, seed: 0 });
    expect(penalized).toMatchObject({ minP: 0.1, presencePenalty: 1, frequencyPenalty: -1 });
    expect(large).toMatchObject({ seed: again.seed, topK: 0 });
  });

  test.each([
    [undefined, { temperature: 1, topP: 1, topK: 0 }],
    [
      { do_sample: true, temperature: 0.6, top_p: 0.95, top_k: 20 },
      { temperature: 0.6, topP: 0.95, topK: 20 },
    ],
  ])(
    "is otherwise sampled as the model's settings %j say, or at temperature 1",
    async (defaults, sampling) => {
      const { chat, calls, runner } = await serveScripted({ defaults });
      await chat("a");
      expect(settingsOf("generate", calls[0].options, runner).sampling).toMatchObject(sampling);
    },
  );

  test("follows logit_bias", async () => {
    const { chat } = await serveScripted();
    const { choices } = await chat("abc", { logit_bias: { [bytes("z")[0]]: 100 }, max_tokens: 2 });
    expect(choices[0].message.content).toBe("zz");
  });

  test.each(["user", "safety_identifier", "prompt_cache_key"])(
    "reuses a prefix only for the same %s",
    async (field) => {
      const { complete } = await serveScripted();
      const cached = [];
      for (const [index, owner] of [undefined, undefined, "a", "a", "b", undefined].entries()) {
        cached.push(
          (await complete(`${"same".repeat(8)}${index}`, { [field]: owner })).usage.prompt_tokens_details
            .cached_tokens,
        );
      }
      expect(cached).toEqual([0, 32, 0, 32, 0, 32]);
    },
  );
});

test("/metrics counts requests and tokens, holds no client's text, and needs the key", async () => {
  const { chat, complete, url } = await serveScripted({ apiKey: "secret" });
  await complete("private", { user: "private", stream: true }).then(all);
  await chat("private", { model: "private" }).catch(() => undefined);
  const get = (path: string, headers = { authorization: "Bearer secret" }) =>
    fetch(new URL(path, url), { headers });
  await get("/private");
  const text = await (await get("/metrics")).text();
  expect(text.replaceAll("node_kernels_", "").split("\n")).toEqual(
    expect.arrayContaining([
      'requests_total{endpoint="/v1/completions",status="200"} 1',
      'requests_total{endpoint="/v1/chat/completions",status="404"} 1',
      'tokens_total{kind="prompt"} 7',
      'tokens_total{kind="generated"} 8',
      "time_to_first_token_seconds_count 1",
      'sequences{state="running"} 0',
      'kv_cache_pages{state="used"} 0',
    ]),
  );
  expect(text).not.toMatch(/private|secret/);
  expect((await get("/metrics", {})).status).toBe(401);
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
