// File operations that the caches and the builder share.
import { type BigIntStats, statSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Saved cache records contain stamps, so this format must not change. */
export function formatStamp(stats: BigIntStats): string {
  return `${stats.size}-${stats.ino}-${stats.mtimeNs}-${stats.ctimeNs}`;
}

/** A file's "stamp": a text that changes with every write, because no program can set the ctime back. */
export function stampOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && formatStamp(stats);
}

/** Replaces `path` atomically: `create` makes a file or a link in the folder `scratch`, which is then renamed. */
export async function replaceFile(
  path: string,
  create: (temporary: string) => Promise<void>,
  scratch = dirname(path),
): Promise<void> {
  // The global `crypto` loads on first use, which keeps it out of the start-up time.
  const temporary = join(scratch, `.${crypto.randomUUID()}.tmp`);
  await Promise.all([scratch, dirname(path)].map((folder) => mkdir(folder, { recursive: true })));
  try {
    await create(temporary);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
}
