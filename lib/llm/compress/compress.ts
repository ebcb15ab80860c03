/** Prompt compression: keeps the chunks that a ranker finds most relevant to the question, and encodes those. */
import { KernelError } from "../../base/errors.js";
import type { PromptOptions } from "../chat/options.js";
import { prepareChat, type PreparedChat } from "../chat/prepare.js";
import { textMessages, type Message } from "../text/chat-input.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { choose, join, type Chunk } from "./chunks.js";
import { MAX_CONTEXTS, type Compression } from "./options.js";
import { outlineChat, outlineText } from "./outline.js";

/** A compressed prompt leaves this share of the context for the answer, unless `maxTokens` needs less. */
const ANSWER_SHARE = 0.25;

export type Source =
  { readonly text: string } | { readonly messages: readonly Message[]; readonly options: PromptOptions };

export interface Encoded {
  readonly ids: number[];
  /** Set for a chat. */
  readonly chat?: PreparedChat;
}

/** A checked prompt that is still to be compressed. It is plain data, which survives structured cloning. */
export interface LongPrompt extends Compression {
  readonly source: Source;
  readonly whole: Encoded;
  /** How many tokens are left if everything that may be dropped is. */
  readonly leastTokens: number;
}

export interface Target {
  readonly tokenizer: Tokenizer;
  readonly maxContext: number;
}

/** Gives a score for each chunk. Higher ones are kept first. */
export type Ranker = (chunks: readonly string[], question: string) => Promise<readonly number[]>;

function encode(tokenizer: Tokenizer, source: Source, limit?: number): Encoded {
  if ("text" in source) return { ids: tokenizer.encode(source.text, limit) };
  const chat = prepareChat(tokenizer, source.messages, source.options, limit);
  return { ids: chat.ids, chat };
}

/** Shortened messages go through the template like any others, so what users typed still stays text. */
function takeApart(tokenizer: Tokenizer, source: Source) {
  const { question, texts } =
    "text" in source
      ? outlineText(source.text, tokenizer.controlTokens.values())
      : outlineChat(textMessages(source.messages, Infinity));
  function encodeWith(chosen: ReadonlySet<Chunk>): Encoded {
    const kept = texts.map((chunks) => join(chunks, chosen));
    if ("text" in source) return encode(tokenizer, { text: kept[0]! });
    const messages = source.messages.map((message, index) =>
      message.content ? { ...message, content: kept[index] } : message,
    );
    return encode(tokenizer, { ...source, messages });
  }
  return { question, chunks: texts.flat().filter(({ isFixed }) => !isFixed), encodeWith };
}

/** Checks a prompt, and throws unless compression can make it fit. It needs no model, so any thread can do it. */
export function planCompression(
  { tokenizer, maxContext }: Target,
  source: Source,
  { keep }: Compression,
): LongPrompt {
  const tooLong = (problem: string) =>
    new KernelError("PROMPT_TOO_LONG", `${problem} Shorten it, or load the model with a larger maxContext.`);
  const limit = MAX_CONTEXTS * maxContext;
  let whole: Encoded;
  try {
    whole = encode(tokenizer, source, limit);
  } catch (error) {
    if (!(error instanceof KernelError && error.code === "PROMPT_TOO_LONG")) throw error;
    throw tooLong(
      `A prompt to compress may have ${limit} tokens, ${MAX_CONTEXTS} contexts, but this has more.`,
    );
  }
  const leastTokens = takeApart(tokenizer, source).encodeWith(new Set()).ids.length;
  // The caller may change its messages before the answer is first read.
  if (Math.min(leastTokens, whole.ids.length) <= maxContext)
    return { source: structuredClone(source), keep, whole, leastTokens };
  throw tooLong(
    `The part of the prompt that compression keeps whole, such as the system text, the tools and the question, has ` +
      `${leastTokens} tokens, but the context holds ${maxContext}.`,
  );
}

export async function compress(
  { tokenizer, maxContext }: Target,
  { source, keep, whole, leastTokens }: LongPrompt,
  rank: Ranker,
  maxTokens = Infinity,
): Promise<Encoded & { droppedTokens: number }> {
  const room = Math.max(leastTokens, maxContext - Math.min(maxTokens, Math.floor(ANSWER_SHARE * maxContext)));
  const fittingShare = ({ ids }: Encoded) => (room - leastTokens) / (ids.length - leastTokens);
  const untouched = { ...whole, droppedTokens: 0 };
  if (whole.ids.length <= leastTokens || (keep === 1 && whole.ids.length <= room)) return untouched;

  const { question, chunks, encodeWith } = takeApart(tokenizer, source);
  const scores = await rank(
    chunks.map(({ text }) => text),
    question,
  );
  const ranked = [...chunks.keys()].sort((a, b) => scores[b]! - scores[a]!).map((index) => chunks[index]!);
  // The share counts characters, and the chosen chunks may have more tokens for theirs than the others do.
  for (let share = Math.min(keep, fittingShare(whole)); ;) {
    const short = encodeWith(choose(ranked, share));
    const droppedTokens = whole.ids.length - short.ids.length;
    if (short.ids.length <= room) return droppedTokens > 0 ? { ...short, droppedTokens } : untouched;
    share *= Math.min(0.95, fittingShare(short));
  }
}
