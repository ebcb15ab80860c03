/** What sentence-transformers and `tokenizers` give. write-references.py writes the files. */
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const pathOf = (name: string) => fileURLToPath(new URL(`references/${name}`, import.meta.url));

export const TINY = pathOf("tiny-xlm-roberta");
export const expected = JSON.parse(readFileSync(pathOf("expected.json"), "utf8"));

/** One vector for each of `expected.texts`. */
export function decodeVectors(base64: string): Float32Array[] {
  const values = new Float32Array(Uint8Array.from(Buffer.from(base64, "base64")).buffer);
  const size = values.length / expected.texts.length;
  return expected.texts.map((_, index) => values.subarray(index * size, (index + 1) * size));
}

/** Pairs each awkward text with its ids, so that a failure shows the text. */
export const withTexts = (ids: string[]) => ids.map((own, index) => [expected.awkwardTexts[index], own]);
