/** Log-probabilities in the two shapes of OpenAI's API. */
import { isUtf8 } from "node:buffer";
import type { Logprobs, Tokenizer } from "../../llm/index.js";

/** A token that is only part of a character is spelt as its bytes, such as `bytes:\xe2\x80`. */
function spell(bytes: Uint8Array): string {
  const buffer = Buffer.from(bytes);
  return isUtf8(buffer) ? buffer.toString() : `bytes:${buffer.toString("hex").replace(/../g, "\\x$&")}`;
}

/** JSON has no infinity, so the API has this floor. */
const finite = (logprob: number) => Math.max(logprob, -9999);

/** As chat completions and Responses give them. */
export function chatLogprobsOf(tokenizer: Tokenizer, entries: readonly Logprobs[]) {
  const describe = ({ id, logprob }: Omit<Logprobs, "top">) => {
    const bytes = tokenizer.bytesOf(id);
    return { token: spell(bytes), logprob: finite(logprob), bytes: [...bytes] };
  };
  return entries.map((entry) => ({ ...describe(entry), top_logprobs: entry.top.map(describe) }));
}

/** Gives them as completions do, for one choice. It takes the tokens in order, and counts their offsets across calls. */
export function textLogprobsWriter(tokenizer: Tokenizer) {
  const spellingOf = (id: number) => spell(tokenizer.bytesOf(id));
  const decoder = new TextDecoder();
  let offset = 0;
  const offsetOf = (id: number) => {
    const start = offset;
    if (tokenizer.isText(id)) offset += [...decoder.decode(tokenizer.bytesOf(id), { stream: true })].length;
    return start;
  };
  const topOf = (entry: Logprobs) =>
    Object.fromEntries([...entry.top, entry].map(({ id, logprob }) => [spellingOf(id), finite(logprob)]));
  // A prompt's first token has only an id, since nothing predicts it.
  return (entries: readonly (Logprobs | { id: number })[]) => ({
    tokens: entries.map(({ id }) => spellingOf(id)),
    token_logprobs: entries.map((entry) => ("top" in entry ? finite(entry.logprob) : null)),
    top_logprobs: entries.map((entry) => ("top" in entry ? topOf(entry) : null)),
    text_offset: entries.map(({ id }) => offsetOf(id)),
  });
}
