/** Refuses prompts that exceed the context window, in time that depends on the window's size, not the prompt's. */
import { KernelError } from "../../base/errors.js";

/** No token is longer. */
const MAX_CHARACTERS_PER_TOKEN = 256;
/** Typical of English prose. A text that fits the context at this rate is encoded in one go. */
const USUAL_CHARACTERS_PER_TOKEN = 4;
/** Cutting a text changes only the tokens beside the cut, which are far fewer than this. */
const TOKENS_AT_CUT = 256;

export const promptTooLong = (size: string, limit: number) =>
  new KernelError(
    "PROMPT_TOO_LONG",
    `The prompt has ${size}, but the context holds ${limit} tokens. Shorten it, or load the model with a larger maxContext.`,
  );

/** Gives back `ids`, unless there are more than `limit` of them. */
export function withinLimit<Ids extends ArrayLike<unknown>>(limit: number, ids: Ids): Ids {
  if (ids?.length > limit) throw promptTooLong(`${ids.length} tokens`, limit);
  return ids;
}

/** Encodes a text of at most `limit` tokens. Growing prefixes of a long text are tried first, to refuse it early. */
export function encodeWithin(limit: number, text: string, encode: (text: string) => number[]): number[] {
  const tooLong = () => promptTooLong(`${text.length} characters`, limit);
  if (text.length > limit * MAX_CHARACTERS_PER_TOKEN) throw tooLong();
  const surelyOver = limit + TOKENS_AT_CUT;
  for (let end = surelyOver * USUAL_CHARACTERS_PER_TOKEN; 1.5 * end < text.length;) {
    const count = encode(text.slice(0, end)).length;
    if (count > surelyOver) throw tooLong();
    // The next prefix ends a little past where the limit would be reached at the rate seen so far.
    end = Math.ceil((1.25 * end * surelyOver) / Math.max(count, 1));
  }
  return withinLimit(limit, encode(text));
}
