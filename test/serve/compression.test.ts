import Anthropic from "@anthropic-ai/sdk";
import { loadModel } from "node-kernels/llm";
import { afterAll, beforeAll, expect, test } from "vitest";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { startServerProcess } from "../../scripts/bench/support/server-process.js";
import { collect, tinyLlama, useFolders, writeTokenizer } from "../llm/models.js";
import { all } from "./clients.js";
import { serveScripted } from "./scripted-model.js";

const newFolder = useFolders();
const text = Array.from({ length: 60 }, (_, index) => `This is sentence number ${index} of the text.`).join(
  " ",
);
const messages = [{ role: "user", content: `${text}\n\nWhich is it?` }];
const compress = { keep: 0.1 };
let folder: string, server;

beforeAll(async () => {
  folder = writeTokenizer(await writeRandomModel(newFolder(), tinyLlama()));
  server = await startServerProcess([folder, "--scorer", folder, "--max-context", "512", "--device", "cpu"]);
}, 120_000);
afterAll(() => server?.stop());

test("every API compresses a prompt that exceeds the context, and says how much it dropped", async () => {
  using library = await loadModel(folder, { scorer: folder, maxContext: 512, device: "cpu" });
  const expected = await collect(library.chat(messages, { compress, maxTokens: 3, temperature: 0 }));
  const { client, model } = server;
  const request = { model, compress, temperature: 0 };
  const dropped = { dropped_tokens: expected.droppedTokens };
  expect(expected.droppedTokens).toBeGreaterThan(2000);

  expect(await client.chat.completions.create({ ...request, messages, max_tokens: 3, n: 2 })).toMatchObject({
    choices: Array(2).fill({ message: { content: expected.text } }),
    usage: { prompt_tokens: expected.promptTokens, prompt_tokens_details: dropped },
  });
  const response = await client.responses.create({ ...request, input: messages, max_output_tokens: 3 });
  expect(response.usage.input_tokens_details).toMatchObject(dropped);
  const anthropic = new Anthropic({ apiKey: client.apiKey, baseURL: new URL(client.baseURL).origin });
  const events = await all(
    await anthropic.messages.create({ ...request, messages, max_tokens: 3, stream: true }),
  );
  expect(events[0].message.usage).toMatchObject({ ...dropped, input_tokens: expected.promptTokens });
  const { usage } = await client.completions.create({
    ...request,
    prompt: messages[0].content,
    max_tokens: 3,
  });
  expect(usage.prompt_tokens + usage.prompt_tokens_details.dropped_tokens).toBe(messages[0].content.length);
});

test("a request that cannot be compressed gets a 400 that says why", async () => {
  const { client, model } = server;
  const refused = (request: Promise<unknown>, why: RegExp) =>
    expect(request).rejects.toMatchObject({ status: 400, message: expect.stringMatching(why) });
  await refused(client.chat.completions.create({ model, messages }), /context holds 512/);
  await refused(client.chat.completions.create({ model, messages, compress: { keep: 2 } }), /compress/);
  await refused(client.completions.create({ model, prompt: text.repeat(2), compress }), /may have 4096/);
  await refused(client.completions.create({ model, prompt: [1, 2], compress }), /must have text/);
  await refused(client.completions.create({ model, prompt: text, compress, echo: true }), /echo/);
  await refused((await serveScripted()).chat("Hi", { compress }), /--scorer/);
});
