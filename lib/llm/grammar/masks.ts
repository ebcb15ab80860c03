/** Sets of tokens as a `Constraint` gives them: bit `id % 32` of word `id >> 5`. */

export const wordsFor = (tokens: number): number => Math.ceil(tokens / 32);

export const allows = (mask: Int32Array, id: number): boolean => ((mask[id >> 5]! >>> id) & 1) === 1;

export function setAllowed(mask: Int32Array, id: number, isAllowed: boolean): void {
  mask[id >> 5] = isAllowed ? mask[id >> 5]! | (1 << id) : mask[id >> 5]! & ~(1 << id);
}

export function maskOf(tokens: number, isAllowed: (id: number) => boolean): Int32Array {
  const mask = new Int32Array(wordsFor(tokens));
  for (let id = 0; id < tokens; id++) if (isAllowed(id)) setAllowed(mask, id, true);
  return mask;
}
