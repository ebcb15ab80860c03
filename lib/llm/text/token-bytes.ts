/** The bytes that a token of a vocabulary stands for. */

/** A byte-level vocabulary writes a printable byte as itself, and the others as the characters from U+0100 on. */
const UNPRINTABLE = Array.from({ length: 256 }, (_, byte) => byte).filter(
  (byte) => byte <= 32 || (byte >= 127 && byte <= 160) || byte === 173,
);

export function byteLevelBytes(token: string): Uint8Array {
  const bytes = Buffer.allocUnsafe(token.length);
  for (let at = 0; at < token.length; at++)
    bytes[at] = UNPRINTABLE[token.charCodeAt(at) - 256] ?? token.charCodeAt(at);
  return bytes;
}

/** SentencePiece writes a space as U+2581, and a lone byte as `<0xE2>`. */
export function sentencePieceBytes(token: string): Uint8Array {
  const isByte = /^<0x[0-9A-F]{2}>$/.test(token);
  return isByte ? Buffer.from(token.slice(3, 5), "hex") : Buffer.from(token.replaceAll("\u2581", " "));
}
