/** Refuses a prompt past the context, for work that follows the context's size and not the prompt's. */
import { KernelError } from "../errors.js";

/** No token is longer. */
const MAX_CHARACTERS_PER_TOKEN = 256;
/** As in English prose, so few prompts that fit are longer than this for each token of the context. */
const USUAL_CHARACTERS_PER_TOKEN = 4;
/** Cutting a text changes only the tokens beside the cut, which are far fewer than this. */
const TOKENS_AT_CUT = 256;

export const promptTooLong = (size: string, limit: number) =>
  new KernelError(
    "PROMPT_TOO_LONG",
    `The prompt has ${size}, but the context holds ${limit} tokens. Shorten it, or load the model with a larger maxContext.`,
  );

/** Encodes a text of at most `limit` tokens. Ever longer starts of a long one are tried first. */
export function encodeWithin(limit: number, text: string, encode: (text: string) => number[]): number[] {
  const tooLong = () => promptTooLong(`${text.length} characters`, limit);
  if (text.length > limit * MAX_CHARACTERS_PER_TOKEN) throw tooLong();
  const surelyOver = limit + TOKENS_AT_CUT;
  for (let end = surelyOver * USUAL_CHARACTERS_PER_TOKEN; 1.5 * end < text.length;) {
    const count = encode(text.slice(0, end)).length;
    if (count > surelyOver) throw tooLong();
    // On to where the limit is passed at this rate, and a little beyond.
    end = Math.ceil((1.25 * end * surelyOver) / Math.max(count, 1));
  }
  const ids = encode(text);
  if (ids.length > limit) throw promptTooLong(`${ids.length} tokens`, limit);
  return ids;
}
