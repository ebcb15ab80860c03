/** Finds a prompt's question, and the parts of it that may be dropped. */
import type { TextMessage } from "../text/chat-input.js";
import { escapeRegExp } from "../text/jinja/text.js";
import { chunksOf, fixed, type Chunk } from "./chunks.js";

/** In characters: how far from either end of a document its question is looked for. */
const QUESTION_REACH = 1000;
/** A last message of up to this many characters is all question. */
const SHORT_MESSAGE = 2 * QUESTION_REACH;
const QUESTION_MARK = /[?？؟][^?？؟]*$/;
/** What a question may follow, from the surest sign to the least sure. */
const BREAKS = [/^.*\S(?=\s*\n\s*\n)/s, /^.*\S(?=\s*\n)/s, /^.*[.!。！]/s];
const INSTRUCTION_ROLES = ["system", "developer"];

export interface Outline {
  readonly question: string;
  /** The chunks of each message, or of the one raw text. */
  readonly texts: readonly (readonly Chunk[])[];
}

/** Where the paragraph with the text's last question mark starts, or else its last paragraph. */
function closingStart(text: string): number {
  const start = Math.max(0, text.trimEnd().length - QUESTION_REACH);
  const tail = text.slice(start, start + QUESTION_REACH);
  const before = tail.slice(0, QUESTION_MARK.exec(tail)?.index ?? -1);
  const length = BREAKS.map((pattern) => pattern.exec(before)?.[0].length).find(Boolean);
  // With no break in reach, the cut must still not fall inside a surrogate pair.
  return start + (length ?? (/^\p{Surrogate}/u.test(tail) ? 1 : 0));
}

/** A document that has its own question. A short first paragraph is kept too, since it often says what to do. */
function outlineDocument(text: string, split: (text: string) => Chunk[]) {
  const start = closingStart(text);
  const closing = text.slice(start);
  const opening = /^.*?\S(?=\r?\n\r?\n)/s.exec(text.slice(0, Math.min(start, QUESTION_REACH)))?.[0] ?? "";
  const asksFirst = !QUESTION_MARK.test(closing) && QUESTION_MARK.test(opening);
  const body = split(text.slice(opening.length, start));
  return { question: asksFirst ? opening : closing, chunks: [fixed(opening), ...body, fixed(closing)] };
}

/** A raw prompt may spell out control tokens. Each of them starts a chunk, which is kept. */
export function outlineText(text: string, controlTokens: Iterable<string>): Outline {
  const control = [...controlTokens].map(escapeRegExp).join("|") || "[]";
  const [before, atStart] = [new RegExp(`(?=${control})`), new RegExp(`^(?:${control})`)];
  const split = (body: string) =>
    body
      .split(before)
      .flatMap(chunksOf)
      .map((chunk) => (atStart.test(chunk.text) ? fixed(chunk.text) : chunk));
  const { question, chunks } = outlineDocument(text, split);
  return { question, texts: [chunks] };
}

/** The user's last message is the question, unless it is long and most of the chat. It is then a document with one. */
export function outlineChat(messages: readonly TextMessage[]): Outline {
  const isInstruction = ({ role }: TextMessage) => INSTRUCTION_ROLES.includes(role);
  const last = messages.findLastIndex(({ role }) => role === "user");
  const { content: asked } = messages.at(last)!;
  const total = messages.reduce((sum, each) => sum + (isInstruction(each) ? 0 : each.content.length), 0);
  const { question, chunks } =
    asked.length > Math.max(SHORT_MESSAGE, total / 2)
      ? outlineDocument(asked, chunksOf)
      : { question: asked, chunks: [fixed(asked)] };
  const texts = messages.map((message, index) =>
    isInstruction(message) ? [fixed(message.content)] : index === last ? chunks : chunksOf(message.content),
  );
  return { question, texts };
}
