/**
 * Byte-pair merging on token ids, in place of the tokenizer library's. That one looks pairs up by their JSON, which
 * makes tokenizing a prompt slower than running it, and is most of the time that a large vocabulary takes to load.
 */
import { NONE, PairTable } from "./pair-table.js";

/** A pair of tokens, or the two joined by a space. A merge's rank is its index, and lower ranks apply first. */
export type Merge = string | readonly [string, string];

/** More than any string's length. The heap holds merges as `rank * PLACES + position`, so its minimum applies next. */
const PLACES = 2 ** 30;

function push(heap: number[], value: number): void {
  let at = heap.length;
  for (let parent; at > 0 && heap[(parent = (at - 1) >> 1)]! > value; at = parent) heap[at] = heap[parent]!;
  heap[at] = value;
}

function popLeast(heap: number[]): number {
  const least = heap[0]!;
  const last = heap.pop()!;
  let at = 0;
  for (let child; (child = 2 * at + 1) < heap.length; at = child) {
    if (child + 1 < heap.length && heap[child + 1]! < heap[child]!) child++;
    if (heap[child]! >= last) break;
    heap[at] = heap[child]!;
  }
  if (heap.length > 0) heap[at] = last;
  return least;
}

/** Which neighbouring tokens merge, and in what order. */
export interface MergeRules {
  /** Lower ranks apply first, and equal ones from the left. `NONE` for a pair that does not merge. */
  rank(left: number, right: number): number;
  /** Where each rank has one result, room to remember its id. */
  readonly results?: Int32Array;
}

export function listedMerges(ids: ReadonlyMap<string, number>, merges: readonly Merge[]): MergeRules {
  const ranks = new PairTable(merges.length);
  merges.forEach((merge, rank) => {
    const pair = typeof merge === "string" ? (merge.split(" ") as [string, string]) : merge;
    const left = ids.get(pair[0]);
    const right = ids.get(pair[1]);
    if (left !== undefined && right !== undefined) ranks.set(left, right, rank);
  });
  return { rank: (left, right) => ranks.get(left, right), results: new Int32Array(merges.length) };
}

/** SentencePiece's rule: any two tokens merge if they spell one that has a score, and the highest score goes first. */
export function scoredMerges(
  ids: ReadonlyMap<string, number>,
  tokens: readonly string[],
  scores: readonly (number | undefined)[],
): MergeRules {
  const distinct = [...new Set(scores)].filter((score) => score !== undefined).sort((a, b) => b - a);
  const rankOf = new Map<number | undefined, number>(distinct.map((score, rank) => [score, rank]));
  const ranks = Int32Array.from(scores, (score) => rankOf.get(score) ?? NONE);
  return {
    rank(left, right) {
      const id = left === NONE || right === NONE ? undefined : ids.get(tokens[left]! + tokens[right]!);
      return id === undefined ? NONE : ranks[id]!;
    },
  };
}

export class Merger {
  constructor(
    private readonly ids: ReadonlyMap<string, number>,
    private readonly rules: MergeRules,
  ) {}

  /** A word's tokens. A character that the vocabulary lacks stays on its own. */
  split(word: string): string[] {
    // The word's pieces form a linked list, indexed by the position where each starts.
    const { length } = word;
    const ids = new Array<number>(length + 1).fill(NONE);
    const next = new Array<number>(length + 1).fill(length);
    const previous = new Array<number>(length + 1).fill(NONE);
    for (let at = 0; at < length; at = next[at]!) {
      const end = at + (word.codePointAt(at)! > 0xffff ? 2 : 1);
      ids[at] = this.ids.get(word.slice(at, end)) ?? NONE;
      next[at] = end;
      previous[end] = at;
    }

    const queue: number[] = [];
    const { rules } = this;
    const rankAt = (at: number) => rules.rank(ids[at]!, ids[next[at]!]!);
    const offer = (at: number) => {
      const rank = rankAt(at);
      if (rank !== NONE) push(queue, rank * PLACES + at);
    };
    for (let at = 0; at < length; at = next[at]!) offer(at);
    while (queue.length > 0) {
      const entry = popLeast(queue);
      const rank = Math.floor(entry / PLACES);
      const at = (entry - rank * PLACES) | 0;
      // One of the pair may have been merged since it was queued.
      if (rankAt(at) !== rank) continue;
      const right = next[at]!;
      ids[at] = rules.results?.[rank] || (this.ids.get(word.slice(at, next[right])) ?? NONE);
      if (rules.results) rules.results[rank] = ids[at]!;
      ids[right] = NONE;
      next[at] = next[right]!;
      previous[next[at]] = at;
      if (at > 0) offer(previous[at]!);
      offer(at);
    }

    const tokens = [];
    for (let at = 0; at < length; at = next[at]!) tokens.push(word.slice(at, next[at]));
    return tokens;
  }
}
