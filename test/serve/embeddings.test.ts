import { loadEmbedder } from "node-kernels/llm";
import { assertClose } from "node-kernels/testing";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { startServer } from "../../lib/serve/server.js";
import { startServerProcess } from "../../scripts/bench/support/server-process.js";
import { TINY } from "../embed/references.js";

const library = await loadEmbedder(TINY, { device: "cpu" });
const TOO_LONG = "word ".repeat(library.maxLength);

async function serve() {
  const server = await startServer(
    { embeddings: { name: "tiny", model: library } },
    { host: "127.0.0.1", port: 0, maxQueue: 4, onError: console.error },
  );
  onTestFinished(() => server.close());
  const client = new OpenAI({ baseURL: server.url, apiKey: "unused", maxRetries: 0 });
  return (input, fields = {}) => client.embeddings.create({ model: "tiny", input, ...fields });
}

const vectorsOf = ({ data }) => data.map(({ embedding }) => Float32Array.from(embedding));

// With no format, the client asks for base64 and decodes it.
test.each([undefined, "float"])(
  "vectors in the format %s are the library's, in order",
  async (encoding_format) => {
    const texts = ["", ...Array.from({ length: 40 }, (_, index) => `Tëxt ${index}`)];
    const result = await (await serve())(texts, { encoding_format, dimensions: library.dimension });
    await assertClose(vectorsOf(result), await library.embed(texts), { atol: 0, rtol: 0 });
    expect(result.data.map(({ index }) => index)).toEqual([...texts.keys()]);
    expect(result.usage.prompt_tokens).toBe(texts.flatMap((text) => library.tokenize(text)).length);
  },
);

test.each([
  [["a", TOO_LONG], {}, 400, /Text 1 .*--truncate-inputs/],
  [[[1, 2]], {}, 400, /not token ids/],
  [[], {}, 400, /empty/],
  [Array(2049).fill("a"), {}, 400, /at most 2048/],
  ["a", { dimensions: 2 }, 400, /"dimensions" is not supported/],
  ["a", { model: "other" }, 404, /tiny/],
])("a request that cannot be met says why: %#", async (input, fields, status, message) => {
  await expect((await serve())(input, fields)).rejects.toMatchObject({
    status,
    message: expect.stringMatching(message),
  });
});

test("the command serves an embedding model alone, and cuts off long texts if it is told to", async () => {
  const { client, stop } = await startServerProcess([
    "--embedder",
    TINY,
    "--name",
    "tiny",
    "--truncate-inputs",
    "--device",
    "cpu",
  ]);
  onTestFinished(stop);
  const result = await client.embeddings.create({ model: "tiny", input: TOO_LONG });
  await assertClose(vectorsOf(result), await library.embed([TOO_LONG]));
  expect(result.usage.prompt_tokens).toBe(library.maxLength);
  expect((await client.models.list()).data).toMatchObject([{ id: "tiny" }]);
  await expect(client.completions.create({ model: "tiny", prompt: "a" })).rejects.toMatchObject({
    status: 404,
  });
});
