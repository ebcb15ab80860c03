/** The second half of a chat: generates the answer to a prepared prompt, and takes it apart. */
import type { Runner } from "../runner/runner.js";
import type { GenerateOptions } from "../sampling/options.js";
import type { ChatGeneration, ChatSummary } from "./events.js";
import type { PreparedChat } from "./prepare.js";

export function answerChat(
  runner: Runner,
  chat: PreparedChat,
  options: GenerateOptions = {},
): ChatGeneration {
  const source = runner.generate(chat.ids, options, { stable: chat.stable });
  async function* read() {
    let content = "";
    for await (const token of source) {
      content += token.text;
      yield token;
    }
    const message = { role: "assistant", content } as const;
    generation.summary = source.summary && {
      ...source.summary,
      endedInToolCalls: false,
      reasoningTokens: 0,
      message,
    };
  }
  const tokens = read();
  const generation = {
    summary: undefined as ChatSummary | undefined,
    next: () => tokens.next(),
    async return() {
      await source.return?.();
      return tokens.return(undefined);
    },
    [Symbol.asyncIterator]: (): ChatGeneration => generation,
  };
  return generation;
}
