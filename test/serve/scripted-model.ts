// A server over the real Model, scheduler and Tokenizer, with a script in place of the weights. A token is a byte.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { Model } from "../../lib/llm/model.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { startServer } from "../../lib/serve/server.js";
import { END, START, useFolders, writeTokenizer } from "../llm/models.js";
import { bytes, scripted } from "../llm/scripted-executor.js";

export const NAME = "acme/echo";
export const CONTEXT = 1000;

const TEMPLATE =
  "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}" +
  "{% if add_generation_prompt %}<|start|>assistant\n{% if greet %}Hello. {% endif %}{% endif %}";

const newFolder = useFolders();
export const tokenizerWith = (chat_template: string) =>
  Tokenizer.read(writeTokenizer(newFolder(), { chat_template }));
export const tokenizer = await tokenizerWith(TEMPLATE);

/** The last message of a chat, or all of a raw prompt. */
function lastText(prompt: number[]) {
  const end = prompt.lastIndexOf(END);
  return end < 0 ? prompt : prompt.slice(prompt.indexOf(10, prompt.lastIndexOf(START, end)) + 1, end);
}

/**
 * Starts a server on a free loopback port, for one test. Its model repeats `reply(prompt)` and an end token, over and
 * over. By default the reply is the prompt's last text.
 */
export async function serveScripted({
  reply = undefined as ((prompt: string) => string) | undefined,
  maxContext = CONTEXT,
  sequences = 1,
  defaults = undefined,
  template = undefined,
  ...options
} = {}) {
  /** What the model has been asked. In `text`, the start and end tokens are square brackets. */
  const calls = [];
  const script = (tokens: number[]) => {
    const call = calls.findLast(({ prompt }) => prompt.every((id, at) => id === tokens[at]));
    return call ? call.answer[(tokens.length - call.prompt.length) % call.answer.length] : 0;
  };
  const { runner, executor } = scripted(script, {
    tokenizer: template ? await tokenizerWith(template) : tokenizer,
    sequences,
    defaults,
    maxContext,
    stepTokens: maxContext,
  });
  const generate = runner.generate.bind(runner);
  runner.generate = (prompt: number[], asked, guidance) => {
    const text = Buffer.from(prompt.map((id) => ({ [START]: 91, [END]: 93 })[id] ?? id)).toString();
    calls.push({
      prompt,
      text,
      answer: [...(reply ? bytes(reply(text)) : lastText(prompt)), END],
      options: asked,
      ...guidance,
    });
    // With no speculation, each step gives one token.
    return generate(prompt, { ...asked, speculate: false }, guidance);
  };
  const model = new Model(runner);
  const errors = [];
  const server = await startServer(
    { text: { name: NAME, model } },
    { host: "127.0.0.1", port: 0, maxQueue: 128, onError: (error) => errors.push(error), ...options },
  );
  onTestFinished(() => server.close());

  /** Runs `action` once, when `count` more steps have been taken. */
  const afterSteps = (count: number, action: () => unknown) =>
    (executor.beforeStep = () => count-- === 0 && action());
  const settings = { apiKey: options.apiKey ?? "unused", maxRetries: 0 };
  const client = new OpenAI({ ...settings, baseURL: server.url });
  return {
    ...server,
    runner,
    executor,
    calls,
    errors,
    client,
    anthropic: new Anthropic({ ...settings, baseURL: new URL(server.url).origin }),
    /** Makes the model wait after `count` steps, until the result is called. */
    holdAfter(count: number) {
      let release: () => void;
      const released = new Promise<void>((resolve) => (release = resolve));
      afterSteps(count, () => released);
      return release;
    },
    failAfter: (count: number, error: Error) => afterSteps(count, () => Promise.reject(error)),
    chat: (content, fields = {}, requestOptions = {}) =>
      client.chat.completions.create(
        { model: NAME, messages: [{ role: "user", content }], ...fields },
        requestOptions,
      ),
    complete: (prompt, fields = {}) => client.completions.create({ model: NAME, prompt, ...fields }),
  };
}
