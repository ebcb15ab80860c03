// File operations that the caches and the builder share.
import { type BigIntStats, statSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isWindows } from "./declaration.js";

/** Saved cache records contain stamps, so this format must not change. */
export function formatStamp(stats: BigIntStats): string {
  return `${stats.size}-${stats.ino}-${stats.mtimeNs}-${stats.ctimeNs}`;
}

/** A file's "stamp": a text that changes with every write, because no program can set the ctime back. */
export function stampOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && formatStamp(stats);
}

/** The pauses between attempts at a rename on Windows: about five seconds in all. */
const RENAME_PAUSES_MS = [10, 20, 40, 80, 160, 320, 640, 1280, 2560];

/** A rename. Windows refuses one while either file is open, as it is for a moment in a reader or a virus scanner. */
export async function renameOver(from: string, to: string): Promise<void> {
  for (const pause of isWindows ? RENAME_PAUSES_MS : []) {
    try {
      return await rename(from, to);
    } catch (error) {
      if (!["EPERM", "EACCES", "EBUSY"].includes((error as NodeJS.ErrnoException).code!)) throw error;
    }
    await sleep(pause);
  }
  await rename(from, to);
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
    await renameOver(temporary, path);
  } finally {
    // A rename also leaves its source in place when both names are hard links to one file.
    await rm(temporary, { force: true });
  }
}
