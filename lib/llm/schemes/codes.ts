/** Rearranges integer codes that are packed into 32-bit words, lowest bits first. */

export type Bits = 4 | 8;

/** The column, of eight, that each 4-bit code of an AWQ word belongs to. */
export const AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7];

/** The code at `index`, counted through all the words. */
export function codeAt(words: Int32Array, index: number, bits: Bits): number {
  const perWord = 32 / bits;
  return (words[Math.floor(index / perWord)]! >>> (bits * (index % perWord))) & (2 ** bits - 1);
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

/** Transposes eight words of eight codes in place: it swaps the off-diagonal blocks of 4, then of 2, then of 1. */
function transposeTile(tile: Int32Array): void {
  for (let step = 4, mask = 0xffff; step > 0; step >>= 1, mask ^= mask << (4 * step)) {
    for (let low = 0; low < 8; low = (low + step + 1) & ~step) {
      const difference = ((tile[low]! >>> (4 * step)) ^ tile[low + step]!) & mask;
      tile[low + step]! ^= difference;
      tile[low]! ^= difference << (4 * step);
    }
  }
}

/** From AWQ's words, transposed to [rows / 8, columns], to [rows, columns / 8] with each row's codes in order. */
export function rowsOfAwq(words: Int32Array, columns: number): Int32Array {
  const result = new Int32Array(words.length);
  const tile = new Int32Array(8);
  const width = columns / 8;
  for (let start = 0; start < words.length; start += columns) {
    for (let word = 0; word < width; word++) {
      for (let i = 0; i < 8; i++) tile[i] = words[start + 8 * word + i]!;
      transposeTile(tile);
      for (let i = 0; i < 8; i++) result[start + AWQ_ORDER[i]! * width + word] = tile[i]!;
    }
  }
  return result;
}

/** In each row, code j becomes the one that was at `order[j]`. */
export function gatherColumns(words: Int32Array, order: Int32Array, bits: Bits): Int32Array {
  const result = new Int32Array(words.length);
  const width = (order.length * bits) / 32;
  const mask = 2 ** bits - 1;
  for (let start = 0; start < words.length; start += width) {
    for (let word = 0, column = 0; word < width; word++) {
      let packed = 0;
      for (let shift = 0; shift < 32; shift += bits) {
        const bit = order[column++]! * bits;
        packed |= ((words[start + (bit >> 5)]! >>> (bit & 31)) & mask) << shift;
      }
      result[start + word] = packed;
    }
  }
  return result;
}
