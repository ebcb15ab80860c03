/** Cuts text into chunks of about a sentence, and joins the chosen ones again. */

/** In characters. A chunk ends at the first end of a sentence or line between these lengths. */
const [MIN_CHUNK, MAX_CHUNK] = [32, 256];
const SENTENCE_END = String.raw`(?<=[.!?]["')\]”’]?)(?=\s)|(?<=[。！？])|(?<=\S)(?=\r?\n)|$`;
const CHUNK = new RegExp(
  [
    String.raw`.{${MIN_CHUNK},${MAX_CHUNK}}?(?:${SENTENCE_END})`,
    String.raw`.{${MIN_CHUNK},${MAX_CHUNK}}(?=\s)`,
    String.raw`.{1,${MAX_CHUNK}}`,
  ].join("|"),
  "gsu",
);

/** Stands for dropped text. It also keeps the chunks on either side from spelling a control token together. */
const GAP = " …";

export interface Chunk {
  readonly text: string;
  /** Whether it is kept whatever the budget. */
  readonly isFixed: boolean;
}

export const fixed = (text: string): Chunk => ({ text, isFixed: true });

export const chunksOf = (text: string): Chunk[] =>
  (text.match(CHUNK) ?? []).map((chunk) => ({ text: chunk, isFixed: false }));

/** The first of the `ranked` chunks that together have at most `share` of their characters. */
export function choose(ranked: readonly Chunk[], share: number): Set<Chunk> {
  let budget = share * ranked.reduce((sum, { text }) => sum + text.length, 0);
  return new Set(ranked.filter(({ text }) => (budget -= text.length) >= 0));
}

/** The text of the fixed and the chosen chunks, in order, with one mark for each run of the others. */
export function join(chunks: readonly Chunk[], chosen: ReadonlySet<Chunk>): string {
  const isKept = (chunk: Chunk) => chunk.isFixed || chosen.has(chunk);
  const gapAt = (index: number) => (index === 0 ? GAP.trim() : isKept(chunks[index - 1]!) ? GAP : "");
  return chunks.map((chunk, index) => (isKept(chunk) ? chunk.text : gapAt(index))).join("");
}
