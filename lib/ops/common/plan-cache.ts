import { HashCache, mixHash } from "../../base/hash-cache.js";
import { Layout } from "../../runtime/tensor/layout.js";

type KeyPart = Layout | number | string | boolean | null | undefined;

/** For each op. */
const MAX_PLANS = 2048;

function sameKey(a: readonly KeyPart[], b: readonly KeyPart[]): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

const hashOf = (part: KeyPart) => (part instanceof Layout ? part.hash : typeof part === "number" ? part : 0);

/**
 * Remembers what `plan` gives for each list of layouts and plain values. An op checks shapes and works out its
 * result's layout in `plan`, so that a repeated call costs a few comparisons.
 */
export function cachePlans<Key extends KeyPart[], Plan>(plan: (...key: Key) => Plan): (...key: Key) => Plan {
  const entries = new HashCache<{ key: Key; plan: Plan }>(MAX_PLANS);
  let latest: { key: Key; plan: Plan } | undefined;

  function find(key: Key) {
    const hash = key.reduce<number>((mixed, part) => mixHash(mixed, hashOf(part)), 0);
    for (const entry of entries.bucket(hash)) if (sameKey(entry.key, key)) return entry;
    const entry = { key, plan: plan(...key) };
    entries.add(hash, entry);
    return entry;
  }
  return (...key) => (latest && sameKey(latest.key, key) ? latest : (latest = find(key))).plan;
}
