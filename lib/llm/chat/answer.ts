/** The second half of a chat: generates the answer to a prepared prompt, and takes it apart. */
import type { GrammarPool } from "../grammar/grammar-pool.js";
import type { Token } from "../runner/generation.js";
import type { Runner } from "../runner/runner.js";
import type { Constraint } from "../sampling/constraint.js";
import type { GenerateOptions } from "../sampling/options.js";
import { TextStream } from "../text/text-stream.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { AnswerParser, type Part } from "./answer-parser.js";
import { dialectOf } from "./dialect.js";
import type { AssistantMessage, ChatGeneration, ChatSummary, ChatToken } from "./events.js";
import type { PreparedChat } from "./prepare.js";
import { withinBudget } from "./reasoning.js";

const pools = new WeakMap<Tokenizer, GrammarPool>();

async function poolOf(tokenizer: Tokenizer): Promise<GrammarPool> {
  const { GrammarPool } = await import("../grammar/grammar-pool.js");
  if (!pools.has(tokenizer)) pools.set(tokenizer, new GrammarPool(tokenizer, dialectOf(tokenizer).spelt));
  return pools.get(tokenizer)!;
}

/** Ends the threads that constrain the answers of this runner. */
export function endGrammarThreads({ tokenizer }: Runner): void {
  if (tokenizer) pools.get(tokenizer)?.dispose();
}

/** Puts a token's parts into one event, or into several if that is the only way to keep them in order. */
function eventsOf(token: Token, parts: readonly Part[]): ChatToken[] {
  const events: ChatToken[] = [{ ...token, text: "" }];
  for (const part of parts) {
    const earlier = events.at(-1)!.toolCall;
    const continuesCall = "toolCall" in part && part.toolCall.index === earlier?.index;
    if (earlier && !continuesCall) events.push({ id: token.id, text: "" });
    const event = events.pop()!;
    if ("reasoning" in part) events.push({ ...event, reasoning: (event.reasoning ?? "") + part.reasoning });
    else if ("text" in part) events.push({ ...event, text: event.text + part.text });
    else if (!continuesCall) events.push({ ...event, ...part });
    else
      events.push({
        ...event,
        toolCall: { ...earlier, arguments: earlier.arguments + part.toolCall.arguments },
      });
  }
  return events;
}

function addTo(message: AssistantMessage, event: ChatToken): ChatToken {
  const { reasoning, text, toolCall } = event;
  message.content += text;
  if (reasoning) message.reasoning_content = (message.reasoning_content ?? "") + reasoning;
  if (!toolCall) return event;
  const { index, id, name } = toolCall;
  const calls = (message.tool_calls ??= []);
  calls[index] ??= { id: id!, type: "function", function: { name: name!, arguments: "" } };
  calls[index].function.arguments += toolCall.arguments;
  return event;
}

export function answerChat(
  runner: Runner,
  chat: PreparedChat,
  options: GenerateOptions = {},
): ChatGeneration {
  const { ids, stable, grammar, reasoning, calls } = chat;
  const tokenizer = runner.tokenizerFor("chat");
  const spelt = grammar || reasoning || calls ? dialectOf(tokenizer).spelt : [];
  // Once a grammar is complete only a stop token can follow, so there has to be one.
  if (grammar && options.stopTokens?.length === 0) options = { ...options, stopTokens: undefined };
  const stopTokens = options.stopTokens ?? runner.stopTokens;
  const ended = new AbortController();
  async function constrain(): Promise<Constraint> {
    const inner = grammar && (await (await poolOf(tokenizer)).constrain(grammar, stopTokens, ended.signal));
    return reasoning?.budget
      ? withinBudget(reasoning, new TextStream(tokenizer, ids, [], spelt), inner)
      : inner!;
  }
  const constraint = grammar || reasoning?.budget ? constrain : undefined;
  const source = runner.generate(ids, options, { stable, constraint, spelt });

  async function* read(): AsyncGenerator<ChatToken, undefined> {
    const parser = new AnswerParser(chat);
    const message: AssistantMessage = { role: "assistant", content: "" };
    let [count, reasoningTokens, id] = [0, 0, 0];
    try {
      for await (const token of source) {
        ({ id } = token);
        const mayBeReasoning = parser.phase !== "answer";
        const isLast = ++count === options.maxTokens || stopTokens.includes(id);
        const parts = parser.push(token.text, isLast);
        if (mayBeReasoning && parser.hasReasoned) reasoningTokens = count;
        for (const event of eventsOf(token, parts)) yield addTo(message, event);
      }
    } finally {
      ended.abort();
    }
    if (!source.summary) return;
    // A stop string or a full context ends the answer unannounced, so what was held back needs an event of its own.
    const held = parser.push("", true);
    if (held.length > 0) for (const event of eventsOf({ id, text: "" }, held)) yield addTo(message, event);
    const endedInToolCalls =
      source.summary.reason === "stop" && parser.completeCalls > 0 && !parser.hasBrokenCall;
    generation.summary = { ...source.summary, endedInToolCalls, reasoningTokens, message };
  }

  const tokens = read();
  const generation = {
    summary: undefined as ChatSummary | undefined,
    promptLogprobs: source.promptLogprobs,
    next: () => tokens.next(),
    async return() {
      // This ends a read that is waiting for a token, which `tokens.return` would queue behind.
      await source.return?.();
      return tokens.return(undefined);
    },
    [Symbol.asyncIterator]: (): ChatGeneration => generation,
  };
  return generation;
}
