/** Rearranges integer codes that are packed into 32-bit words, lowest bits first. */

export type Bits = 4 | 8;

/** The row, of eight, that each 4-bit code of an AWQ word belongs to. */
export const AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7];

/** The code at `index`, counted through all the words. */
export function codeAt(words: Int32Array, index: number, bits: Bits): number {
  const bit = index * bits;
  return (words[bit >> 5]! >> (bit & 31)) & ((1 << bits) - 1);
}

/** A value for each group of each row, one row after another. */
export function tabulate<Table extends Uint8Array | Float32Array>(
  Table: new (length: number) => Table,
  rows: number,
  groups: number,
  valueAt: (row: number, group: number) => number,
): Table {
  const table = new Table(rows * groups);
  for (let row = 0; row < rows; row++) {
    for (let group = 0; group < groups; group++) table[row * groups + group] = valueAt(row, group);
  }
  return table;
}

/** In each tile of 8 words by 8 codes, swaps the off-diagonal blocks that are `size` wide. `mask` picks their codes. */
function swapBlocks(words: Int32Array, size: number, mask: number): void {
  const shift = 4 * size;
  for (let low = 0; low < words.length; low = (low + size + 1) & ~size) {
    const difference = ((words[low]! >> shift) ^ words[low + size]!) & mask;
    words[low + size]! ^= difference;
    words[low]! ^= difference << shift;
  }
}

/** From AWQ's words, transposed to [rows / 8, columns], to [rows, columns / 8]. It overwrites `words`. */
export function rowsOfAwq(words: Int32Array, columns: number): Int32Array {
  // These three steps transpose each tile, so that a word holds eight columns of one row.
  swapBlocks(words, 4, 0x0000ffff);
  swapBlocks(words, 2, 0x00ff00ff);
  swapBlocks(words, 1, 0x0f0f0f0f);
  const result = new Int32Array(words.length);
  const width = columns >> 3;
  for (let start = 0; start < words.length; start += columns) {
    for (let place = 0; place < 8; place++) {
      const row = start + AWQ_ORDER[place]! * width;
      for (let word = 0; word < width; word++) result[row + word] = words[start + 8 * word + place]!;
    }
  }
  return result;
}

/** In each row, code j becomes the one that was at `order[j]`. */
export function gatherColumns(words: Int32Array, order: Int32Array, bits: Bits): Int32Array {
  const result = new Int32Array(words.length);
  const width = (order.length * bits) >> 5;
  for (let start = 0; start < words.length; start += width) {
    const row = words.subarray(start, start + width);
    for (let word = 0, column = 0; word < width; word++) {
      let packed = 0;
      for (let shift = 0; shift < 32; shift += bits) packed |= codeAt(row, order[column++]!, bits) << shift;
      result[start + word] = packed;
    }
  }
  return result;
}
