/**
 * The recent output items of the Responses API. Unless it sets `store: false`, a client may send an item back as its id
 * alone, which the AI SDK does in every tool loop. Items stay in memory, and only their random id gives access to them.
 */
import { LRUCache } from "lru-cache";

/** The JSON of items, by id. */
export type StoredItems = ReadonlyMap<string, string>;

const MAX_CHARACTERS = 32 * 2 ** 20;
const ITEM_ID = /"((?:msg|rs|fc)_[\da-f]{32})"/g;

export class ItemStore {
  readonly #items = new LRUCache<string, string>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (json) => json.length,
  });

  keep(item: { id: string }): void {
    this.#items.set(item.id, JSON.stringify(item));
  }

  /**
   * The items whose ids occur in a request's body, and by how much they can enlarge it. The body is searched rather than
   * parsed, because a large one is parsed on another thread, which needs its items first.
   */
  namedIn(body: Buffer): { items: StoredItems; size: number } {
    const items = new Map<string, string>();
    let size = 0;
    for (const [, id] of body.toString("latin1").matchAll(ITEM_ID)) {
      const json = this.#items.get(id!);
      if (json) items.set(id!, json);
      size += json?.length ?? 0;
    }
    return { items, size };
  }
}
