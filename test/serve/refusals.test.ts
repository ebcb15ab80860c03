import { once } from "node:events";
import { request } from "node:http";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { checkAccess } from "../../lib/serve/access.js";
import { runNode } from "../support/process.js";
import { health, holds } from "./clients.js";
import { CONTEXT, NAME, serveScripted } from "./scripted-model.js";

const JSON_TYPE = { "content-type": "application/json" };
const BODY = JSON.stringify({ model: NAME, prompt: "é" });

async function post(url: string, body, headers: object = JSON_TYPE) {
  const response = await fetch(`${url}/completions`, { method: "POST", headers, body });
  return { status: response.status, ...(await response.json()) };
}

describe("a parameter", () => {
  test.each([
    ["store", { store: true }],
    ["web_search_options", { web_search_options: {} }],
    ["verbosity", { verbosity: "low" }],
    ["tools.0.type", { tools: [{ type: "custom", custom: { name: "f" } }] }],
    ["tool_choice.type", { tool_choice: { type: "allowed_tools" } }],
    ["response_format.type", { response_format: { type: "constructor" } }],
    ["temprature", { temprature: 0 }],
    ["constructor", { constructor: 0 }],
    ["stream_options.other", { stream_options: { other: true } }],
    [
      "messages.0.content.0.type",
      { messages: [{ role: "user", content: [{ type: "input_audio", input_audio: {} }] }] },
    ],
  ])("that is not supported is named: %s", async (param, fields) => {
    const { chat } = await serveScripted();
    await expect(chat("a", { stream: true, ...fields })).rejects.toMatchObject({
      status: 400,
      code: "unsupported_parameter",
      param,
    });
  });

  test.each([
    [{ temperature: 3 }, '"temperature" must be a number from 0 to 2.'],
    [{ max_tokens: 1.5 }, '"max_tokens" must be a whole number from 0 up.'],
    [{ max_tokens: 1, max_completion_tokens: 2 }, "differ"],
    [{ n: 129 }, '"n" must be a whole number from 1 to 128.'],
    [{ top_logprobs: 2 }, '"top_logprobs" needs "logprobs": true.'],
    [{ n: 128, logprobs: true, top_logprobs: 20 }, 'Lower "max_tokens"'],
    [{ response_format: {} }, '"response_format.type" is missing.'],
    [{ logit_bias: { 300: 1 } }, "0 to 299"],
    [{ stream: "yes" }, '"stream" must be true or false.'],
    [{ stop: "" }, '"stop" must be a string of 1 to 256'],
    [{ stop: Array(33).fill("a") }, "a list of at most 32"],
    [{ model: undefined }, '"model" is missing.'],
    [{ messages: [{ role: "user" }] }, '"messages.0" must have content'],
    [{ messages: [] }, '"messages" must not be empty.'],
    [{ messages: [{ role: "user", content: 1 }] }, '"messages.0.content" must be a string'],
    [{ messages: [{ role: "user<|end|>", content: "a" }] }, '"messages.0.role" must be one of system,'],
    [{ chat_template_kwargs: { eos_token: "<|" } }, "must be true or false"],
  ])("with a wrong value says what it needs: %j", async (fields, message) => {
    const { chat } = await serveScripted();
    await expect(chat("a", fields)).rejects.toMatchObject({
      status: 400,
      message: expect.stringContaining(message),
    });
  });

  test("that is null, turned off or of no effect on the answer is accepted", async () => {
    const { chat } = await serveScripted();
    const off = {
      n: 1,
      presence_penalty: 0,
      logit_bias: {},
      tools: [],
      response_format: { type: "text" },
      stop: null,
      audio: null,
      store: false,
      metadata: { run: "1" },
      service_tier: "auto",
    };
    expect((await chat("a", off)).choices[0].message.content).toBe("a");
  });

  test("of any value never makes the server fail", async () => {
    const { url, errors } = await serveScripted();
    const names = fc.constantFrom(
      "prompt",
      "stop",
      "seed",
      "max_tokens",
      "top_k",
      "top_p",
      "user",
      "stream_options",
      "echo",
      "n",
      "logprobs",
      "logit_bias",
      "stop_token_ids",
      "__proto__",
    );
    const property = fc.asyncProperty(names, fc.jsonValue(), async (name, value) => {
      expect([200, 400]).toContain(
        (await post(url, JSON.stringify({ model: NAME, prompt: "a", [name]: value }))).status,
      );
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
    expect(errors).toEqual([]);
  });
});

test.each([
  ["x".repeat(CONTEXT + 1), "context_length_exceeded", /1001 tokens.*holds 1000/],
  ["", "invalid_argument", /empty/],
  [[300], "invalid_argument", /token id from 0 to 299/],
  [["a", ""], "invalid_argument", /empty/],
  [["a", [300]], "invalid_argument", /token id from 0 to 299/],
  [Array(129).fill("a"), "invalid_argument", /129 answers.*may have 128/],
])("a prompt that cannot run gets a 400, even in a stream: %#", async (prompt, code, message) => {
  const { complete } = await serveScripted();
  await expect(complete(prompt, { stream: true })).rejects.toMatchObject({
    status: 400,
    code,
    message: expect.stringMatching(message),
  });
});

describe("a body", () => {
  test("may have a BOM and CRLF, or be compressed", async () => {
    const { url } = await serveScripted();
    const answer = { choices: [{ text: "é" }] };
    expect(await post(url, `\ufeff${BODY}\r\n`)).toMatchObject(answer);
    expect(await post(url, gzipSync(BODY), { ...JSON_TYPE, "content-encoding": "gzip" })).toMatchObject(
      answer,
    );
  });

  test.each([
    [BODY.slice(0, -1), JSON_TYPE, 400, /cannot be parsed/],
    ["", JSON_TYPE, 400, /cannot be parsed/],
    [Buffer.from(BODY, "latin1"), JSON_TYPE, 400, /utf-8/],
    [`{"metadata":${"[".repeat(20_000)}${"]".repeat(20_000)}}`, JSON_TYPE, 400, /nested more than 200/],
    ["[]", JSON_TYPE, 400, /must be an object/],
    [BODY, { "content-type": "text/plain" }, 415, /application\/json/],
    [BODY, { ...JSON_TYPE, "content-encoding": "gzip" }, 400, /header/],
  ])("that is not a usable JSON object says so: %#", async (body, headers, status, message) => {
    const { url } = await serveScripted();
    expect(await post(url, body, headers)).toMatchObject({
      status,
      error: { message: expect.stringMatching(message) },
    });
  });

  test("over the limit gets a 413, however it is sent", async () => {
    const { url, chat } = await serveScripted({ maxBody: 200 });
    const padded = (size: number) => BODY.padEnd(size - 1);
    expect((await post(url, padded(200))).status).toBe(200);
    expect((await post(url, padded(201))).status).toBe(413);
    expect(
      (await post(url, gzipSync(padded(5000)), { ...JSON_TYPE, "content-encoding": "gzip" })).status,
    ).toBe(413);
    await expect(chat("x".repeat(2e7))).rejects.toMatchObject({
      status: 413,
      message: expect.stringContaining("200 bytes"),
    });
    await holds(url, 0);
  });

  test("over the default limit is refused before it is sent", async () => {
    const { url } = await serveScripted();
    const upload = request(`${url}/completions`, {
      method: "POST",
      headers: { ...JSON_TYPE, "content-length": 65_537 },
    });
    upload.flushHeaders();
    expect((await once(upload, "response"))[0].statusCode).toBe(413);
    upload.destroy();
  });
});

describe("access", () => {
  test("needs the key, where there is one, for all but /health", async () => {
    const { url, client, chat } = await serveScripted({ apiKey: "secret" });
    expect((await chat("a")).choices[0].message.content).toBe("a");
    await expect(client.withOptions({ apiKey: "secre" }).models.list()).rejects.toMatchObject({
      status: 401,
      code: "invalid_api_key",
    });
    expect(await post(url, BODY)).toMatchObject({
      status: 401,
      error: { message: expect.stringContaining("no API key") },
    });
    expect(await health(url)).toEqual({ status: "ok", requests: 0 });
  });

  test.each([
    ["localhost:1", undefined, 200],
    ["[::1]:1", undefined, 200],
    ["page.test", undefined, 403],
    ["127.0.0.1.page.test", undefined, 403],
    ["page.test", "secret", 200],
  ])("under the Host header %s, with the key %s, gives %i", async (host, apiKey, status) => {
    const { url } = await serveScripted({ apiKey });
    const [response] = await once(
      request(`${url}/models`, { headers: { host, authorization: "Bearer secret" } }).end(),
      "response",
    );
    expect(response.resume().statusCode).toBe(status);
  });

  test("from beyond loopback needs a key", () => {
    for (const host of ["127.0.0.1", "127.1.2.3", "::1", "localhost"])
      expect(() => checkAccess({ host })).not.toThrow();
    for (const host of ["0.0.0.0", "::", "", "0", "localhost.test"]) {
      expect(() => checkAccess({ host })).toThrow(/needs an API key/);
      expect(() => checkAccess({ host, apiKey: "secret" })).not.toThrow();
    }
  });

  test.each([
    [undefined, 2, /needs an API key/],
    ["", 2, /API key must be/],
    ["secret\r\n", 1, /neither a folder nor a Hub repo/],
  ])("is checked before the command loads a model, with the key %j", async (key, code, message) => {
    const args = ["dist/cli/main.js", "serve", "./no such model", "--host", "0.0.0.0", "--port", "0"];
    expect(await runNode(args, { NODE_KERNELS_API_KEY: key })).toMatchObject({
      code,
      stderr: expect.stringMatching(message),
    });
  });
});

test("a port that is taken is reported", async () => {
  const { url } = await serveScripted();
  const failure = { code: "IO_ERROR", message: expect.stringMatching(/EADDRINUSE.*--port/) };
  await expect(serveScripted({ port: Number(new URL(url).port) })).rejects.toMatchObject(failure);
});
