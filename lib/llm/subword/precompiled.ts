/**
 * SentencePiece's normalizer, which is a table of replacements in the tokenizer's file. It resembles NFKC, but the
 * two differ, so the table itself is read: its size in bytes, a double-array trie over UTF-8, and the replacements,
 * each ended by a zero.
 */

// How a code point takes part in a grapheme cluster, and whether the table has it.
const [IS_CLASSIFIED, IS_CONTROL, IS_EXTENDER, IS_PREPENDED, IS_REPLACED] = [1, 2, 4, 8, 16];
/** The spacing marks that are left out do not join the character before them. */
const EXTENDER =
  /(?![\u102b\u102c\u1038\u1062-\u1064\u1067-\u106d\u1083\u1087-\u108c\u108f\u109a-\u109c\u1a61\u1a63\u1a64\uaa7b\uaa7d])(?:[\p{Grapheme_Extend}\p{Mc}\p{Emoji_Modifier}]|\u200d|\u0e33|\u0eb3)/u;
const PREPENDED = /[\u0600-\u0605\u06dd\u070f\u0890\u0891\u08e2\u0d4e\u{110bd}\u{110cd}]/u;
const CONTROL = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|(?=\p{Cn})\p{Default_Ignorable_Code_Point}/u;
/** The library looks a cluster up whole only if it has fewer bytes than this, and otherwise each of its characters. */
const CLUSTER_BYTES = 6;

export function precompiled(base64: string): (text: string) => string {
  const table = Buffer.from(base64, "base64");
  if (table.length === 0) return (text) => text;
  const replacementsStart = 4 + table.readUInt32LE(0);
  const unitAt = (index: number) => table.readUInt32LE(4 + 4 * index);
  const offsetOf = (unit: number) => (unit >>> 10) << ((unit & 0x200) >>> 6);

  /** The replacement of the shortest key that the text starts with. As in the library, it replaces all of the text. */
  function lookUp(text: string): string | undefined {
    let position = offsetOf(unitAt(0));
    for (const byte of Buffer.from(text)) {
      const unit = unitAt((position ^= byte));
      if (byte === 0 || (unit & 0x800000ff) !== byte) return undefined;
      position ^= offsetOf(unit);
      if (!(unit & 0x100)) continue;
      const start = replacementsStart + (unitAt(position) & 0x7fffffff);
      return table.toString("utf8", start, table.indexOf(0, start));
    }
    return undefined;
  }

  const kinds = new Uint8Array(0x110000);
  const replacements = new Map<number, string>();
  function classify(code: number): number {
    const character = String.fromCodePoint(code);
    const replacement = lookUp(character);
    if (replacement !== undefined) replacements.set(code, replacement);
    const role = EXTENDER.test(character)
      ? IS_EXTENDER
      : PREPENDED.test(character)
        ? IS_PREPENDED
        : IS_CONTROL * +CONTROL.test(character);
    return (kinds[code] = IS_CLASSIFIED | role | (replacement === undefined ? 0 : IS_REPLACED));
  }
  const kindOf = (code: number) => kinds[code] || classify(code);

  function joins(code: number, next: number): boolean {
    const [first, second] = [kindOf(code), kindOf(next)];
    if ((first | second) & IS_CONTROL) return code === 0x0d && next === 0x0a;
    return !!(first & IS_PREPENDED || second & IS_EXTENDER);
  }

  const replaceCluster = (cluster: string): string =>
    (Buffer.byteLength(cluster) < CLUSTER_BYTES ? lookUp(cluster) : undefined) ??
    Array.from(cluster, (character) => replacements.get(character.codePointAt(0)!) ?? character).join("");

  return (text) => {
    let result = "";
    let copied = 0;
    for (let start = 0, end = 0; start < text.length; start = end) {
      let code = text.codePointAt(start)!;
      const single = (end += code > 0xffff ? 2 : 1);
      for (let next; end < text.length && joins(code, (next = text.codePointAt(end)!)); code = next)
        end += next > 0xffff ? 2 : 1;
      if (end === single && !(kindOf(code) & IS_REPLACED)) continue;
      result += text.slice(copied, start);
      result += end === single ? replacements.get(code)! : replaceCluster(text.slice(start, end));
      copied = end;
    }
    return result + text.slice(copied);
  };
}
