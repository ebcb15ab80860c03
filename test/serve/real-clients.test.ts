// Real clients against the `serve` command, on the CPU, with real models from the Hub. HF_HUB_OFFLINE=1 skips these.
// Beyond a base URL and a key, the clients keep their defaults, except to keep the answers short and certain.
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { ChatOpenAI, OpenAIEmbeddings } from "@langchain/openai";
import { embedMany, generateText, Output, stepCountIs, streamText, tool } from "ai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { isOffline } from "../../lib/hub/settings.js";
import { startServerProcess } from "../../scripts/bench/support/server-process.js";
import { all } from "./clients.js";

const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
const embedder = "sentence-transformers/all-MiniLM-L6-v2";
const prompt = "What is the capital of France?";
const messages = [{ role: "user", content: prompt }];
const SHORT = 10;

// The model samples, so these admit only answers that end soon.
const City = z.object({ city: z.enum(["Paris", "Oslo"]) });
const CITY = { city: expect.stringMatching(/^(Paris|Oslo)$/) };
const SOME_TEXT = expect.stringMatching(/\w/);

const TEXTS = ["Where is Paris?", "It is in France.", "I like soup."];
function expectRelated([question, answer, other]: number[][]) {
  const similarity = (vector: number[]) => vector.reduce((sum, value, i) => sum + value * question[i], 0);
  expect([question.length, similarity(question)]).toEqual([384, expect.closeTo(1)]);
  expect(similarity(answer)).toBeGreaterThan(similarity(other) + 0.3);
}

describe.skipIf(isOffline())("a real model answers", () => {
  let server;
  beforeAll(async () => {
    server = await startServerProcess([model, "--embedder", embedder, "--device", "cpu"]);
  }, 600_000);
  afterAll(async () => expect(await server?.stop()).toBe(0));

  describe("openai", () => {
    test("in a chat and in Responses, with the same text", async () => {
      const { chat, responses } = server.client;
      const { choices } = await chat.completions.create({
        model,
        messages,
        temperature: 0,
        max_tokens: SHORT,
      });
      expect(choices[0].message.content).toContain("Paris");
      const stream = responses.stream({ model, input: prompt, temperature: 0, max_output_tokens: SHORT });
      expect((await stream.finalResponse()).output_text).toBe(choices[0].message.content);
    });

    test("with objects that `parse` accepts", async () => {
      const { chat, responses } = server.client;
      const [completion, response] = await Promise.all([
        chat.completions.parse({ model, messages, response_format: zodResponseFormat(City, "city") }),
        responses.parse({ model, input: prompt, text: { format: zodTextFormat(City, "city") } }),
      ]);
      expect([completion.choices[0].message.parsed, response.output_parsed]).toEqual([CITY, CITY]);
    });
  });

  describe("the AI SDK", () => {
    const provider = () => createOpenAI({ baseURL: server.url, apiKey: server.apiKey });

    test("with text, a stream and an object", async () => {
      const request = { model: provider()(model), prompt };
      const [{ text }, pieces, { output }] = await Promise.all([
        generateText({ ...request, maxOutputTokens: SHORT }),
        all(streamText({ ...request, maxOutputTokens: SHORT }).textStream),
        generateText({ ...request, output: Output.object({ schema: City }) }),
      ]);
      expect([text, pieces.join(""), output]).toEqual([SOME_TEXT, SOME_TEXT, CITY]);
    });

    test("in a tool loop", async () => {
      const { steps } = await generateText({
        model: provider()(model),
        prompt: "What is the weather in Paris?",
        tools: { weather: tool({ inputSchema: City, execute: () => "Rainy" }) },
        // A model this small does not call a tool of its own accord.
        prepareStep: ({ stepNumber }) => ({
          toolChoice: stepNumber === 0 ? { type: "tool", toolName: "weather" } : "none",
        }),
        stopWhen: stepCountIs(2),
        maxOutputTokens: 48,
        temperature: 0,
      });
      expect(steps).toMatchObject([{ toolResults: [{ input: CITY, output: "Rainy" }] }, { text: SOME_TEXT }]);
    });

    test("with embeddings", async () => {
      expectRelated((await embedMany({ model: provider().embedding(embedder), values: TEXTS })).embeddings);
    });
  });

  test("LangChain.js, with text, a stream, an object, a call and embeddings", async () => {
    const settings = { apiKey: server.apiKey, configuration: { baseURL: server.url } };
    const [brief, free] = [
      new ChatOpenAI({ ...settings, model, maxTokens: SHORT }),
      new ChatOpenAI({ ...settings, model }),
    ];
    const [{ content }, chunks, object, { tool_calls }] = await Promise.all([
      brief.invoke(prompt),
      brief.stream(prompt).then(all),
      free.withStructuredOutput(City).invoke(prompt),
      free.bindTools([{ name: "weather", schema: City }], { tool_choice: "weather" }).invoke(prompt),
    ]);
    expect([content, chunks.map((chunk) => chunk.content).join(""), object]).toEqual([
      SOME_TEXT,
      SOME_TEXT,
      CITY,
    ]);
    expect(tool_calls[0]).toMatchObject({ name: "weather", args: CITY });
    expectRelated(await new OpenAIEmbeddings({ ...settings, model: embedder }).embedDocuments(TEXTS));
  });

  test("the Anthropic SDK, with text, a count and a streamed call", async () => {
    const client = new Anthropic({ baseURL: new URL(server.url).origin, apiKey: server.apiKey });
    const tools = [{ name: "weather", input_schema: z.toJSONSchema(City) }];
    const tool_choice = { type: "tool", name: "weather" };
    const [{ content, usage }, { input_tokens }, call] = await Promise.all([
      client.messages.create({ model, messages, max_tokens: SHORT }),
      client.messages.countTokens({ model, messages }),
      client.messages.stream({ model, messages, max_tokens: 100, tools, tool_choice }).finalMessage(),
    ]);
    expect(content).toEqual([{ type: "text", text: SOME_TEXT }]);
    expect(usage.input_tokens + usage.cache_read_input_tokens).toBe(input_tokens);
    expect(call).toMatchObject({ stop_reason: "tool_use", content: [{ name: "weather", input: CITY }] });
  });
});
