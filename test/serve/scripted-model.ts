// A server over the real Model and Tokenizer, with a script in place of the GPU. A token is a byte.
import { setImmediate } from "node:timers/promises";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { Model } from "../../lib/llm/model.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { startServer, type ServeOptions } from "../../lib/serve/server.js";
import { END, START, useFolders, writeTokenizer } from "../llm/models.js";

export const NAME = "acme/echo";
export const CONTEXT = 1000;

const TEMPLATE =
  "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}" +
  "{% if add_generation_prompt %}<|start|>assistant\n{% if enable_thinking %}<think>{% endif %}{% endif %}";
export const tokenizer = await Tokenizer.read(writeTokenizer(useFolders()(), { chat_template: TEMPLATE }));

export const bytes = (text: string) => [...Buffer.from(text)];

/** The last message of a chat, or all of a raw prompt. */
function lastText(prompt: number[]) {
  const end = prompt.lastIndexOf(END);
  return end < 0 ? prompt : prompt.slice(prompt.indexOf(10, prompt.lastIndexOf(START, end)) + 1, end);
}

/** Answers with the prompt's last text and an end token, over and over. */
class EchoEngine {
  memory;
  /** What it has been asked, and how far it got. */
  calls = [];
  /** Runs before each token, and may wait or throw. */
  beforeToken: (index: number, signal: AbortSignal) => unknown = () => setImmediate();
  #history: number[] = [];

  constructor(context: number) {
    const layout = { shape: { vocabulary: 300, attention: { context } }, config: { stopTokens: [] } };
    this.memory = { plan: { layout } };
  }

  reset() {
    this.#history = [];
  }

  speculation() {
    return undefined;
  }

  async prepare({ prompt }) {
    const reused = prompt.findIndex(
      (id, index) => id !== this.#history[index] || index === prompt.length - 1,
    );
    this.#history = [...prompt];
    return reused;
  }

  async decode({ prompt, stable, signal }, count, sampling, onToken) {
    const call = { prompt: [...prompt], stable, count, sampling, signal, generated: 0 };
    this.calls.push(call);
    const script = [...lastText(call.prompt), END];
    while (call.generated < count) {
      await this.beforeToken(call.generated, signal);
      signal.throwIfAborted();
      const id = script[call.generated++ % script.length];
      this.#history.push(id);
      onToken(id);
      if (sampling.stopTokens.includes(id)) return;
    }
  }

  /** Makes answers wait before their token at `index`, until they are aborted or the result is called. */
  holdAt(index: number) {
    let release: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    this.beforeToken = (at, signal) =>
      at === index &&
      Promise.race([released, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
    return release;
  }
}

/** Starts a server on a free loopback port, for one test. */
export async function serveScripted({
  maxContext = CONTEXT,
  ...options
}: Partial<ServeOptions> & { maxContext?: number } = {}) {
  const engine = new EchoEngine(maxContext);
  const errors = [];
  const server = await startServer(new Model(Runner.ofEngine(engine, tokenizer)), {
    host: "127.0.0.1",
    port: 0,
    name: NAME,
    maxQueue: 128,
    onError: (error) => errors.push(error),
    ...options,
  });
  onTestFinished(() => server.close());
  const client = new OpenAI({ baseURL: server.url, apiKey: options.apiKey ?? "unused", maxRetries: 0 });
  return {
    ...server,
    engine,
    errors,
    client,
    chat: (content, fields = {}, requestOptions = {}) =>
      client.chat.completions.create(
        { model: NAME, messages: [{ role: "user", content }], ...fields },
        requestOptions,
      ),
    complete: (prompt, fields = {}) => client.completions.create({ model: NAME, prompt, ...fields }),
  };
}
