/** WordPiece and Unigram: the two ways to cut a word into tokens. */
import * as v from "valibot";
import { isPlainObject } from "../../base/arguments.js";
import { NONE } from "../text/pair-table.js";
import { remembering } from "../text/words.js";
import { ROOT, Trie } from "./trie.js";

/** Appends the ids of one word. */
export type EncodeWord = (word: string, ids: number[]) => void;

const isId = (id: unknown) => Number.isInteger(id) && (id as number) >= 0 && (id as number) < 2 ** 31;
const isPiece = (piece: unknown) =>
  Array.isArray(piece) && typeof piece[0] === "string" && Number.isFinite(piece[1]);

// Older files give no `type`. The vocabularies are checked by hand, since a schema for each entry is slow.
export const WordPieceSchema = v.pipe(
  v.object({
    type: v.optional(v.literal("WordPiece")),
    vocab: v.custom<Record<string, number>>(
      (vocab) => isPlainObject(vocab) && Object.values(vocab).every(isId),
    ),
    unk_token: v.string(),
    continuing_subword_prefix: v.string(),
    max_input_chars_per_word: v.number(),
  }),
  v.check(({ vocab, unk_token }) => Object.hasOwn(vocab, unk_token), "The vocabulary lacks its unk_token"),
);

export const UnigramSchema = v.object({
  type: v.optional(v.literal("Unigram")),
  vocab: v.custom<[piece: string, score: number][]>((vocab) => Array.isArray(vocab) && vocab.every(isPiece)),
  unk_id: v.custom<number>(isId),
  byte_fallback: v.optional(v.literal(false)),
});

/** Takes the longest token that fits, again and again. A word with a part that no token covers is unknown. */
export function wordPiece(model: v.InferOutput<typeof WordPieceSchema>): EncodeWord {
  const { vocab, max_input_chars_per_word: longest } = model;
  const tokens = Object.keys(vocab);
  const trie = new Trie(tokens.length);
  for (const token of tokens) trie.add(token, vocab[token]!);
  const continuation = trie.insert(model.continuing_subword_prefix);
  const unknown = vocab[model.unk_token]!;

  return (word, ids) => {
    if (word.length > longest && (word.length > 2 * longest || [...word].length > longest))
      return void ids.push(unknown);
    const first = ids.length;
    for (let start = 0, end = 0; start < word.length; start = end) {
      let id = NONE;
      let node = start === 0 ? ROOT : continuation;
      for (let at = start; at < word.length && (node = trie.child(node, word.charCodeAt(at++))) !== NONE;) {
        if (trie.idAt(node) === NONE) continue;
        id = trie.idAt(node);
        end = at;
      }
      if (id === NONE) return void ids.splice(first, Infinity, unknown);
      ids.push(id);
    }
  };
}

/** An unknown character scores this much below the rarest token. */
const UNKNOWN_PENALTY = 10;

/** For each position of a word, the best cut up to it: its total score, and its last token's id and start. */
class Lattice {
  readonly #totals: Float64Array;
  readonly #ids: Int32Array;
  readonly #starts: Int32Array;

  constructor(readonly capacity: number) {
    this.#totals = new Float64Array(capacity + 1);
    this.#ids = new Int32Array(capacity + 1);
    this.#starts = new Int32Array(capacity + 1);
  }

  clear(length: number): void {
    for (let at = 1; at <= length; at++) this.#totals[at] = -Infinity;
  }

  /** Of two cuts that tie, the one that was offered first stays. */
  offer(start: number, end: number, id: number, score: number): void {
    const total = this.#totals[start]! + score;
    if (total <= this.#totals[end]!) return;
    this.#totals[end] = total;
    this.#ids[end] = id;
    this.#starts[end] = start;
  }

  /** The ids of the best cut, with one `unknown` for each run of them. */
  best(length: number, unknown: number): number[] {
    const ids: number[] = [];
    for (let end = length; end > 0; end = this.#starts[end]!) {
      const id = this.#ids[end]!;
      if (id !== unknown || ids.at(-1) !== unknown) ids.push(id);
    }
    return ids.reverse();
  }
}

/** Finds the cut with the highest total score, by the Viterbi algorithm. */
export function unigram({ vocab, unk_id: unknown }: v.InferOutput<typeof UnigramSchema>): EncodeWord {
  const trie = new Trie(vocab.length);
  const scores = new Float64Array(vocab.length);
  vocab.forEach(([piece, score], id) => {
    trie.add(piece, id);
    scores[id] = score;
  });
  const unknownScore = scores.reduce((a, b) => Math.min(a, b), Infinity) - UNKNOWN_PENALTY;

  const usual = new Lattice(1024);

  const idsOf = remembering((word) => {
    const lattice = word.length <= usual.capacity ? usual : new Lattice(word.length);
    lattice.clear(word.length);
    for (let start = 0, next; start < word.length; start = next) {
      next = start + (word.codePointAt(start)! > 0xffff ? 2 : 1);
      let isKnown = false;
      let node = ROOT;
      for (let at = start; at < word.length && (node = trie.child(node, word.charCodeAt(at++))) !== NONE;) {
        const id = trie.idAt(node);
        if (id === NONE) continue;
        lattice.offer(start, at, id, scores[id]!);
        isKnown ||= at === next;
      }
      if (!isKnown) lattice.offer(start, next, unknown, unknownScore);
    }
    return lattice.best(word.length, unknown);
  });
  return (word, ids) => {
    for (const id of idsOf(word)) ids.push(id);
  };
}
