// The command over a whole checkpoint. Opt in with NODE_KERNELS_TEST_MODEL, the folder of a chat model.
import { once } from "node:events";
import { loadModel } from "node-kernels/llm";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startServerProcess } from "../../scripts/bench/support/server-process.js";
import { collect } from "../llm/models.js";
import { describeGpu } from "../support/gpu.js";
import { all, crowd, holds, textOf } from "./clients.js";

const folder = process.env.NODE_KERNELS_TEST_MODEL;
const MIB = 2 ** 20;
const user = (content: string) => [{ role: "user", content }];

(folder ? describeGpu : describe.skip)("serving NODE_KERNELS_TEST_MODEL", () => {
  let server, library, temperature;
  const chat = (messages, fields = {}) =>
    server.client.chat.completions.create({ model: server.model, messages, ...fields });

  /** What the library answers from a fresh state. The server starts afresh for each new `user`. */
  function reference(messages, options) {
    library.reset();
    return collect(library.chat(messages, options));
  }

  beforeAll(async () => {
    // V8 would otherwise enlarge its young generation under load, which looks like a leak.
    const heap = ["--expose-gc", "--min-semi-space-size=4", "--max-semi-space-size=4"];
    const probe = [...heap, "--import", new URL("memory-probe.js", import.meta.url).href];
    [server, library] = await Promise.all([
      startServerProcess([folder, "--sequences", "1"], probe),
      loadModel(folder),
    ]);
    temperature = library.runner.defaults.temperature ?? 1;
  });
  afterAll(async () => {
    library?.dispose();
    await server?.stop();
  });

  test("gives the library's text and counts, for a seed and up to a stop string", async () => {
    const messages = user("Tell me a story about a lighthouse.");
    const expected = await reference(messages, { temperature, seed: 7, maxTokens: 40 });
    expect(await chat(messages, { seed: 7, max_tokens: 40, user: "whole" })).toMatchObject({
      choices: [{ message: { content: expected.text } }],
      usage: { prompt_tokens: expected.promptTokens, completion_tokens: expected.generatedTokens },
    });
    const stop = expected.text.slice(12, 18);
    const stream = await chat(messages, { seed: 7, max_tokens: 40, stop, stream: true, user: "stopped" });
    expect(textOf(await all(stream))).toBe(expected.text.slice(0, expected.text.indexOf(stop)));
    expect((await chat(messages, { seed: 8, max_tokens: 40 })).choices[0].message.content).not.toBe(
      expected.text,
    );
  });

  test("reuses a conversation's earlier turns", async () => {
    const messages = user("Here are some notes. ".repeat(40));
    const first = await chat(messages, { max_tokens: 8, user: "talk" });
    const { usage } = await chat([...messages, first.choices[0].message, ...user("Go on.")], {
      max_tokens: 8,
      user: "talk",
    });
    expect(first.usage.prompt_tokens_details.cached_tokens).toBe(0);
    expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(0.9 * first.usage.prompt_tokens);
  });

  test("stops an answer whose client has left", async () => {
    const messages = user("Count for ever.");
    for await (const chunk of await chat(messages, { temperature: 0, ignore_eos: true, stream: true }))
      if (chunk) break;
    await holds(server.client.baseURL, 0);
    // Had it run on, the state would hold the whole answer, and all of this longer prompt's start would be reused.
    const { ids } = await reference(messages, { temperature: 0, maxTokens: 1500, stopTokens: [] });
    const prompt = [...library.tokenizer.encodeChat(messages).ids, ...ids];
    const { usage } = await server.client.completions.create({ model: server.model, prompt, max_tokens: 1 });
    expect(usage.prompt_tokens_details.cached_tokens).toBeLessThan(1000);
  });

  test("gives 64 clients, some leaving, their own answers, in flat memory over 2,000 requests", async () => {
    const cases = [];
    // A prime, so that each meets every kind of client.
    for (let seed = 0; seed < 67; seed++) {
      const messages = user(`Repeat the number ${seed * 37}.`);
      const { text } = await reference(messages, { temperature, seed, maxTokens: 5 });
      cases.push({ body: { model: server.model, messages, seed, max_tokens: 5 }, text });
    }
    expect(new Set(cases.map(({ text }) => text)).size).toBeGreaterThan(10);

    let sent = 0;
    async function memoryAfter(count: number) {
      await crowd(server.client, count, (index) => {
        const { body, text } = cases[index % cases.length];
        return { body: { ...body, user: `user ${sent++}` }, text };
      });
      server.child.send("measure");
      return (await once(server.child, "message"))[0];
    }
    const [warm, end] = [await memoryAfter(500), await memoryAfter(1500)];
    const growth = Object.fromEntries(Object.keys(end).map((key) => [key, (end[key] - warm[key]) / MIB]));
    console.log("MiB gained from request 500 to 2,000:", growth);
    expect(growth.device).toBe(0);
    expect(growth.heapUsed).toBeLessThan(3);
    expect(growth.external).toBeLessThan(1);
    expect(growth.rss).toBeLessThan(64);
  });

  test("ends cleanly on SIGTERM, in the middle of an answer", async () => {
    const reading = all(await chat(user("Count for ever."), { ignore_eos: true, stream: true })).catch(
      (error) => error,
    );
    expect(await server.stop()).toBe(0);
    expect(await reading).toBeInstanceOf(Error);
  });
});
