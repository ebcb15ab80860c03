import { renameSync } from "node:fs";
import { Worker } from "node:worker_threads";
import { afterEach, describe, expect, test, vi } from "vitest";
import { bytes } from "../llm/scripted-executor.js";
import { holds } from "./clients.js";
import { NAME, serveScripted, tokenizer } from "./scripted-model.js";

const LARGE = { maxContext: 2_000_000 };
const TEXT = "Ünïcode <|end|> and 漢字. ".repeat(200);
const turns = (count: number) => Array.from({ length: count }, () => ({ role: "user", content: "a" }));

afterEach(() => vi.restoreAllMocks());

/** Keeps the next `count` requests from reaching a thread, as if it were slow. */
function holdThreads(count = 1) {
  const post = Worker.prototype.postMessage;
  const held = [];
  const sent = [];
  vi.spyOn(Worker.prototype, "postMessage").mockImplementation(function (message) {
    const send = () => post.call(this, message);
    if (!message.a?.includes("takeIn") || sent.push(message) > count) send();
    else held.push(send);
  });
  const isHolding = () => expect.poll(() => held, { timeout: 60_000 }).toHaveLength(count);
  return { sent, isHolding, release: () => isHolding().then(() => held.forEach((send) => send())) };
}

test.each([
  ["one long word", { messages: [{ role: "user", content: "a".repeat(1_000_000) }] }],
  ["many messages", { messages: turns(20_000) }],
])("a stream flows, and a small request is answered, while %s is taken in", async (_, large) => {
  const { chat, calls, url } = await serveScripted(LARGE);
  const onMainThread = vi.spyOn(tokenizer, "encodeChat");
  const { release } = holdThreads();
  const slow = chat("", { ...large, max_tokens: 1 });
  await holds(url, 1);
  let text = "";
  for await (const { choices } of await chat("flowing", { stream: true }))
    text += choices[0].delta.content ?? "";
  expect([text, calls.length]).toEqual(["flowing", 1]);
  await release();
  expect((await slow).usage.prompt_tokens).toBeGreaterThan(100_000);
  expect(onMainThread).toHaveBeenCalledOnce();
});

test("a short request with a slow schema holds up neither the main thread nor a large request", async () => {
  const { chat } = await serveScripted(LARGE);
  const { isHolding, release } = holdThreads();
  const schema = { type: "string", pattern: "^a$" };
  const slow = chat("a", {
    response_format: { type: "json_schema", json_schema: { schema } },
    max_tokens: 1,
  });
  await isHolding();
  expect((await chat(TEXT, { max_tokens: 2 })).choices[0].message.content).toBe("Ü");
  await release();
  expect((await slow).usage.completion_tokens).toBe(1);
});

describe("a large request", () => {
  test("has the prompt, options and reusable start that the library would give it", async () => {
    const { chat, complete, calls, executor } = await serveScripted(LARGE);
    const messages = [{ role: "user", content: TEXT }];
    const fields = { chat_template_kwargs: { greet: true }, seed: 7, user: "a", max_tokens: 9 };
    const { choices } = await chat(TEXT, fields);
    const { ids, stable } = tokenizer.encodeChat(messages, fields.chat_template_kwargs);
    expect(choices[0].message.content).toBe("Ünïcode");
    expect(calls[0]).toMatchObject({ prompt: ids, stable, options: { seed: 7 } });

    const next = await chat("", { ...fields, messages: [...messages, ...turns(1)] });
    expect(next.usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(stable - executor.pageSize);
    expect((await chat(TEXT, { user: "b", max_tokens: 1 })).usage.prompt_tokens_details.cached_tokens).toBe(
      0,
    );

    await complete(TEXT);
    await complete(bytes(TEXT));
    expect(calls.slice(3).map(({ prompt }) => prompt)).toEqual([tokenizer.encode(TEXT), bytes(TEXT)]);
  });

  test.each([
    [{ prompt: "a".repeat(60_000) }, 400, "context_length_exceeded", null],
    [{ prompt: Array(20_000).fill(1) }, 400, "context_length_exceeded", null],
    [{ prompt: Array(900).fill(1000) }, 400, "invalid_argument", null],
    [{ prompt: TEXT, best_of: 2 }, 400, "unsupported_parameter", "best_of"],
    [{ prompt: TEXT, model: "other" }, 404, "model_not_found", "model"],
  ])("is refused as a small one is: %#", async (body, status, code, param) => {
    const { client, errors } = await serveScripted();
    await expect(client.completions.create({ model: NAME, ...body })).rejects.toMatchObject({
      status,
      code,
      param,
    });
    expect(errors).toEqual([]);
  });

  test("whose client has gone never runs, and is not tokenized if it was waiting for one of the four threads", async () => {
    const { chat, executor, url, errors } = await serveScripted();
    const leave = new AbortController();
    const { sent, isHolding, release } = holdThreads(4);
    const large = "a".padEnd(3000);
    for (let i = 0; i < 6; i++) chat("a", { user: large }, { signal: leave.signal }).catch(() => undefined);
    await holds(url, 6);
    await isHolding();
    leave.abort();
    await holds(url, 0);
    await release();
    await chat("a", { user: large, max_tokens: 1 });
    expect([sent.length, executor.steps, errors]).toEqual([5, 1, []]);
  });

  test("fails alone if the thread does, and the next starts another", async () => {
    const { folder } = tokenizer;
    renameSync(folder, `${folder}-moved`);
    const { chat, errors } = await serveScripted(LARGE);
    const failure = await chat(TEXT).catch((error) => error);
    renameSync(`${folder}-moved`, folder);
    expect([failure.status, errors]).toMatchObject([500, [{ message: expect.stringContaining(folder) }]]);
    expect((await chat(TEXT, { max_tokens: 2 })).choices[0].message.content).toBe("Ü");
  });
});
