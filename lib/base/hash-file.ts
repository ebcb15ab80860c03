import type { Hash } from "node:crypto";
import { open } from "node:fs/promises";

/** Small enough that hashing one piece holds the event loop for about a millisecond. */
const HASH_CHUNK_BYTES = 512 * 1024;

/** Feeds a file to `hash`, through one reused buffer. */
export async function hashFile(hash: Hash, path: string): Promise<Hash> {
  const file = await open(path);
  try {
    const buffer = Buffer.allocUnsafe(HASH_CHUNK_BYTES);
    for (;;) {
      const { bytesRead } = await file.read(buffer);
      if (bytesRead === 0) return hash;
      hash.update(buffer.subarray(0, bytesRead));
    }
  } finally {
    await file.close();
  }
}
