import { NONE, PairTable } from "../text/pair-table.js";

export const ROOT = 0;

/** A vocabulary as a tree of UTF-16 code units, in which one pass finds every token that starts at a position. */
export class Trie {
  readonly #children: PairTable;
  /** The id of the token that ends at each node, or `NONE`. */
  readonly #ids = [NONE];

  constructor(tokenCount: number) {
    this.#children = new PairTable(2 * tokenCount);
  }

  /** Gives the node at which `text` ends. */
  insert(text: string): number {
    let node = ROOT;
    for (let at = 0; at < text.length; at++) {
      const parent = node;
      node = this.child(parent, text.charCodeAt(at));
      if (node === NONE) this.#children.set(parent, text.charCodeAt(at), (node = this.#ids.push(NONE) - 1));
    }
    return node;
  }

  add(token: string, id: number): void {
    const node = this.insert(token);
    this.#ids[node] = id;
  }

  /** `NONE` if no token continues with this code unit. */
  child(node: number, codeUnit: number): number {
    return this.#children.get(node, codeUnit);
  }

  idAt(node: number): number {
    return this.#ids[node]!;
  }
}
