/**
 * Writes ranges of characters as ranges of UTF-8 bytes. At version 0.1.27, to which package.json pins it, xgrammar reads
 * a class such as `[a-z]` as one of bytes, and misreads any character above 255 in it.
 */
import { escapeCodePoint, type Expression } from "./rules.js";

/** The engine takes a class of one member for a character, unless that member is listed twice. */
const byteClass = (min: number, max: number) =>
  `[${escapeCodePoint(min)}${min === max ? "" : "-"}${escapeCodePoint(max)}]`;

/** The code points from `min` to `max`, among which there is no surrogate, as sequences of classes of bytes. */
export function utf8Sequences(min: number, max: number): Expression[][] {
  const splitAfter = (last: number) => [...utf8Sequences(min, last), ...utf8Sequences(last + 1, max)];
  const longestOfLength = [0x7f, 0x7ff, 0xffff].find((last) => min <= last && last < max);
  if (longestOfLength) return splitAfter(longestOfLength);
  // Where the ends differ in one byte, each later byte has to run through all its 64 values.
  for (const bits of max > 0x7f ? [6, 12, 18] : []) {
    const low = (1 << bits) - 1;
    if (min >> bits === max >> bits) break;
    if ((min & low) !== 0) return splitAfter(min | low);
    if ((max & low) !== low) return splitAfter((max & ~low) - 1);
  }
  const [first, last] = [min, max].map((code) => Buffer.from(String.fromCodePoint(code))) as [Buffer, Buffer];
  return [Array.from(first, (byte, at) => byteClass(byte, last[at]!))];
}

export const asciiSequence = (text: string): Expression[] =>
  Array.from(Buffer.from(text), (byte) => byteClass(byte, byte));
