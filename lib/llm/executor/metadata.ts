/** Packs what the kernels need to know about a step's segments into one int32 array, which takes one upload. */
import type { Segment } from "./executor.js";

/** The tokens in a page of the KV cache. */
export const PAGE_SIZE = 64;

/** All that decides which kernels a step launches. A graph's sizes are rounded up, and the rest is padding. */
export interface Sizes {
  readonly rows: number;
  readonly sequences: number;
  /** The rows that get logits. */
  readonly outputs: number;
  /** No sequence has more rows than this. */
  readonly longest: number;
  /** The width of the page table. */
  readonly pages: number;
}

const pagesAfter = ({ position, tokens }: Segment) => Math.ceil((position + tokens.length) / PAGE_SIZE);

export function sizesOf(segments: readonly Segment[]): Sizes {
  let [rows, outputs, longest, pages] = [0, 0, 0, 0];
  for (const segment of segments) {
    rows += segment.tokens.length;
    outputs += segment.outputs;
    longest = Math.max(longest, segment.tokens.length);
    pages = Math.max(pages, pagesAfter(segment));
  }
  return { rows, sequences: segments.length, outputs, longest, pages };
}

/** `Batch` says what each field holds. */
const lengthsOf = ({ rows, sequences, outputs, pages }: Sizes) => ({
  ids: rows + sequences,
  sources: rows,
  nextSources: rows,
  positions: rows,
  cacheRows: rows,
  outputRows: outputs,
  offsets: sequences + 1,
  kvLengths: sequences,
  slots: sequences,
  pageTable: sequences * pages,
});

export type Field = keyof ReturnType<typeof lengthsOf>;

/** Fields start at multiples of this many words, so that kernels may use vector loads. */
export const FIELD_ALIGNMENT = 4;

/** Where each field starts and ends, and the length of the whole. */
export function layOut(sizes: Sizes) {
  let length = 0;
  const fields = {} as Record<Field, [start: number, end: number]>;
  for (const [field, words] of Object.entries(lengthsOf(sizes))) {
    fields[field as Field] = [length, length + words];
    length += Math.ceil(words / FIELD_ALIGNMENT) * FIELD_ALIGNMENT;
  }
  return { fields, length };
}

/**
 * The result goes at index `base` of a buffer that starts with the sampler's chosen tokens. So one gather from that
 * buffer, by `sources`, gives the step's tokens, whether or not the host knows them.
 */
export function pack(segments: readonly Segment[], sizes: Sizes, base: number): Int32Array {
  const { fields, length } = layOut(sizes);
  const words = new Int32Array(length);
  const {
    ids,
    sources,
    nextSources,
    positions,
    cacheRows,
    outputRows,
    offsets,
    kvLengths,
    slots,
    pageTable,
  } = Object.fromEntries(
    Object.entries(fields).map(([field, range]) => [field, words.subarray(...range)]),
  ) as Record<Field, Int32Array>;
  let [row, output, id] = [0, 0, 0];
  const sourceOf = (token: number) => (token < 0 ? ~token : ((ids[id] = token), base + fields.ids[0] + id++));

  for (const [index, segment] of segments.entries()) {
    const { tokens, position, pages, next } = segment;
    const first = (offsets[index] = row);
    for (let at = position; at < position + tokens.length; at++, row++) {
      sources[row] = sourceOf(tokens[at - position]!);
      if (row > first) nextSources[row - 1] = sources[row]!;
      positions[row] = at;
      cacheRows[row] = pages[Math.floor(at / PAGE_SIZE)]! * PAGE_SIZE + (at % PAGE_SIZE);
    }
    nextSources[row - 1] = next === undefined ? sources[row - 1]! : sourceOf(next);
    for (let back = segment.outputs; back > 0; back--) outputRows[output++] = row - back;
    kvLengths[index] = position + tokens.length;
    slots[index] = segment.slot;
    for (let page = pagesAfter(segment) - 1; page >= 0; page--)
      pageTable[index * sizes.pages + page] = pages[page]!;
  }
  offsets.fill(row, segments.length);
  cacheRows.fill(-1, row);
  for (const field of [sources, nextSources]) field.fill(sources[0]!, row);
  return words;
}
