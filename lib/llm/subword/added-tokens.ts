/** Finds added tokens, such as `[SEP]`, which are matched whole wherever a text spells them out. */
import * as v from "valibot";
import { escapeRegExp } from "../text/jinja/text.js";
import { strip } from "./steps.js";

const flag = v.optional(v.boolean(), false);

export const AddedTokenSchema = v.object({
  id: v.pipe(v.number(), v.integer(), v.minValue(0)),
  content: v.string(),
  /** Whether it is looked for after normalization, and not before. */
  normalized: flag,
  single_word: flag,
  /** Whether it swallows the white space on its left, and on its right. */
  lstrip: flag,
  rstrip: flag,
});
export type AddedToken = v.InferOutput<typeof AddedTokenSchema>;

const WORD = "[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\p{Join_Control}]";
const [ENDS_IN_WORD, STARTS_WITH_WORD] = [new RegExp(`${WORD}$`, "u"), new RegExp(`^${WORD}`, "u")];

/** Gives a function that cuts a text into these tokens' ids and the pieces between them, none of which is empty. */
export function addedTokenFinder(tokens: readonly AddedToken[]): (text: string) => (string | number)[] {
  const byContent = new Map(tokens.filter(({ content }) => content).map((token) => [token.content, token]));
  const longestFirst = [...byContent.keys()].sort((a, b) => b.length - a.length);
  const pattern = new RegExp(longestFirst.map(escapeRegExp).join("|") || "[]", "g");

  return (text) => {
    const parts: (string | number)[] = [];
    let previous: AddedToken | undefined;
    let start = 0;
    const addPiece = (end: number, next?: AddedToken) => {
      const piece = strip(text.slice(start, end), !!previous?.rstrip, !!next?.lstrip);
      if (piece) parts.push(piece);
    };
    for (let match; byContent.size > 0 && (match = pattern.exec(text));) {
      const token = byContent.get(match[0])!;
      const [before, after] = [match.index, pattern.lastIndex];
      const touchesWord = () =>
        ENDS_IN_WORD.test(text.slice(Math.max(before - 2, 0), before)) ||
        STARTS_WITH_WORD.test(text.slice(after, after + 2));
      if (token.single_word && touchesWord()) continue;
      addPiece(before, token);
      parts.push(token.id);
      [previous, start] = [token, after];
    }
    addPiece(text.length);
    return parts;
  };
}
