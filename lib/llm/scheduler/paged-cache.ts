/**
 * Decides who uses which page of the KV cache and which slot of recurrent state, and remembers what they hold.
 *
 * Pages form a tree for each cache key, and a sequence is a path from the root. Sequences with a common prefix share
 * its full pages. A page that no sequence uses stays in the tree until its memory is needed.
 */
import type { Executor } from "../executor/executor.js";

interface Page {
  readonly id: number;
  /** The tokens whose keys and values it holds so far. */
  readonly tokens: number[];
  /** The pages that follow the same page as this one does, itself included; and those that follow this one. */
  readonly siblings: Set<Page>;
  readonly children: Set<Page>;
  readonly key: string;
  /** Recurrent states that were saved after one of its tokens. */
  readonly states: Set<SavedState>;
  readonly parent: Page | undefined;
  users: number;
}

interface SavedState {
  readonly slot: number;
  page: Page;
  /** How many tokens of the sequence it covers. */
  readonly length: number;
}

/** A running sequence's share of the cache. */
export interface Lease {
  readonly key: string;
  readonly path: Page[];
  /** The ids of `path`. */
  readonly pages: number[];
  readonly slot: number;
  /** How many tokens its pages and its slot hold. */
  length: number;
}

/** A cached prefix of `length` tokens, which ends in `page`. */
interface Match {
  readonly length: number;
  readonly page?: Page;
  readonly state?: SavedState;
}

const descending = (count: number) => Array.from({ length: count }, (_, index) => count - 1 - index);
const oldest = <Item>(items: Set<Item>) => items.values().next().value;

export class PagedCache {
  /** The first pages of the sequences with each key. */
  readonly #roots = new Map<string, Set<Page>>();
  readonly #freePages: number[];
  readonly #freeSlots: number[];
  /** Least recently used first. A path is released from its end, so the first page here never has children. */
  readonly #idle = new Set<Page>();
  readonly #saved = new Set<SavedState>();
  readonly isRecurrent: boolean;

  constructor(private readonly executor: Executor) {
    this.#freePages = descending(executor.pages);
    this.#freeSlots = descending(executor.slots);
    this.isRecurrent = executor.slots > 0;
  }

  get cachedPages(): number {
    return this.#idle.size;
  }

  /** How many pages are free, or can be evicted. */
  get availablePages(): number {
    return this.#freePages.length + this.#idle.size;
  }

  /** How many tokens fit into the pages that hold nothing. */
  get freeTokens(): number {
    return this.#freePages.length * this.executor.pageSize;
  }

  /**
   * Gives a sequence pages for all its `tokens`, reusing the longest cached prefix of at most `limit` of them.
   * Gives nothing if that would leave fewer than `spare` pages available. There must be fewer leases than slots.
   */
  open(key: string, tokens: readonly number[], limit: number, spare: number): Lease | undefined {
    const { pageSize } = this.executor;
    const { length, page, state } = this.#match(key, tokens, limit);
    const rest = length % pageSize;
    // A page that is not full can have one writer. Any other sequence goes on in a copy.
    const source = page && rest > 0 && (page.users > 0 || page.tokens.length > rest) ? page : undefined;
    const path: Page[] = [];
    for (let shared = source ? source.parent : page; shared; shared = shared.parent) path.push(shared);
    const needed = Math.ceil(tokens.length / pageSize) - path.filter(({ users }) => users > 0).length;
    if (needed + spare > this.availablePages) return undefined;

    for (const shared of path.reverse()) {
      shared.users++;
      this.#idle.delete(shared);
    }
    // Taking a slot or a page may evict the very one to copy from. Its contents are then already in place.
    if (state && this.#saved.delete(state)) this.#saved.add(state);
    const slot = this.isRecurrent ? this.#takeSlot()! : 0;
    if (state && state.slot !== slot) this.executor.copySlot(state.slot, slot);
    const lease = { key, path, pages: path.map(({ id }) => id), slot, length };
    if (source) this.#branch(lease, source, state);
    this.reserve(lease, tokens.length);
    return lease;
  }

  /** Makes room for `length` tokens in all. Returns false if the pages run out. */
  reserve(lease: Lease, length: number): boolean {
    while (lease.path.length * this.executor.pageSize < length) {
      if (this.availablePages === 0) return false;
      this.#addPage(lease);
    }
    return true;
  }

  /** Gives back the pages that were reserved for more than `length` tokens. */
  trim({ path, pages }: Lease, length: number): void {
    pages.length = Math.min(pages.length, Math.ceil(length / this.executor.pageSize));
    while (path.length > pages.length) this.#evict(path.pop()!);
  }

  /** Records that a step has taken in the sequence's `tokens` up to `end`. */
  commit(lease: Lease, tokens: readonly number[], end: number): void {
    for (; lease.length < end; lease.length++)
      lease.path[Math.floor(lease.length / this.executor.pageSize)]!.tokens.push(tokens[lease.length]!);
  }

  /** Keeps a copy of the sequence's recurrent state, unless running sequences have all the slots. */
  saveState(lease: Lease): void {
    const slot = this.#lacksState(lease) ? this.#takeSlot() : undefined;
    if (slot === undefined) return;
    this.executor.copySlot(lease.slot, slot);
    this.#keepState(lease, slot);
  }

  /** Ends a lease. What it computed stays cached if it `isSound`. */
  close(lease: Lease, isSound: boolean): void {
    if (isSound && this.#lacksState(lease)) this.#keepState(lease, lease.slot);
    else if (this.isRecurrent) this.#freeSlots.push(lease.slot);
    for (const page of lease.path.toReversed()) {
      if (--page.users > 0) continue;
      if (page.children.size > 0 || (isSound && page.tokens.length > 0)) this.#idle.add(page);
      else this.#evict(page);
    }
  }

  /** A KV cache can be reused up to any token, but a recurrent state only from where it was saved. */
  #match(key: string, tokens: readonly number[], limit: number): Match {
    const { pageSize } = this.executor;
    let best: Match = { length: 0 };
    // Sequences that ran side by side may have left equal pages, so more than one branch can match.
    const branches = [{ pages: this.#roots.get(key) ?? [], start: 0 }];
    for (const { pages, start } of branches) {
      for (const page of pages) {
        const most = Math.min(limit, start + page.tokens.length);
        let end = start;
        while (end < most && page.tokens[end - start] === tokens[end]) end++;
        if (end === start + pageSize) branches.push({ pages: page.children, start: end });
        if (!this.isRecurrent && end > best.length) best = { length: end, page };
        for (const state of page.states)
          if (state.length <= end && state.length > best.length) best = { length: state.length, page, state };
      }
    }
    return best;
  }

  /** Goes on in a copy of `source`. The state that is reused moves to the copy, which will stay cached for longer. */
  #branch(lease: Lease, source: Page, state: SavedState | undefined): void {
    const moves = state && source.states.delete(state);
    const copy = this.#addPage(lease);
    copy.tokens.push(...source.tokens.slice(0, lease.length % this.executor.pageSize));
    if (copy.id !== source.id) this.executor.copyPage(source.id, copy.id);
    if (!moves) return;
    state.page = copy;
    copy.states.add(state);
  }

  #addPage({ key, path, pages }: Lease): Page {
    if (this.#freePages.length === 0) this.#evict(oldest(this.#idle)!);
    const parent = path.at(-1);
    if (!parent && !this.#roots.has(key)) this.#roots.set(key, new Set());
    const siblings = parent?.children ?? this.#roots.get(key)!;
    const id = this.#freePages.pop()!;
    const page: Page = {
      id,
      tokens: [],
      siblings,
      children: new Set(),
      key,
      states: new Set(),
      parent,
      users: 1,
    };
    siblings.add(page);
    path.push(page);
    pages.push(id);
    return page;
  }

  #evict(page: Page): void {
    page.states.forEach((state) => this.#dropState(state));
    page.siblings.delete(page);
    if (!page.parent && page.siblings.size === 0) this.#roots.delete(page.key);
    this.#idle.delete(page);
    this.#freePages.push(page.id);
  }

  #lastPage({ path, length }: Lease): Page {
    return path[Math.floor((length - 1) / this.executor.pageSize)]!;
  }

  #lacksState(lease: Lease): boolean {
    if (!this.isRecurrent || lease.length === 0) return false;
    return ![...this.#lastPage(lease).states].some(({ length }) => length === lease.length);
  }

  #keepState(lease: Lease, slot: number): void {
    const state = { slot, page: this.#lastPage(lease), length: lease.length };
    state.page.states.add(state);
    this.#saved.add(state);
  }

  #takeSlot(): number | undefined {
    if (this.#freeSlots.length === 0 && this.#saved.size > 0) this.#dropState(oldest(this.#saved)!);
    return this.#freeSlots.pop();
  }

  #dropState(state: SavedState): void {
    state.page.states.delete(state);
    this.#saved.delete(state);
    this.#freeSlots.push(state.slot);
  }
}
