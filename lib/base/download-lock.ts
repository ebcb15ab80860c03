// An advisory lock that lets one process download a file while the others wait. It only saves traffic: the cache
// stays correct with several holders or none, because each download writes a file of its own (see download.ts).
//
// To take over from a dead holder, a process creates the next lock file of a series (`NAME`, `NAME.1`, ...).
// Deleting the stale file instead would let a second waiter delete the new holder's, and would fail on a file
// that belongs to another user.
import { lstat, mkdir, readFile, rm, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

/** The holder touches its lock file this often. A file that is untouched for `STALE_MS` is abandoned. */
const HEARTBEAT_MS = 2_000;
const STALE_MS = 15_000;
const POLL_MS = 25;

const codeOf = (error: unknown) => (error as NodeJS.ErrnoException).code;
const ignore = () => undefined;

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === "EPERM";
  }
}

async function isAbandoned(path: string): Promise<boolean> {
  // The age decides alone when the holder is on another host, or when the file cannot be read.
  const [host, pid] = (await readFile(path, "utf8").catch(() => "")).split("\n");
  if (host === hostname() && !isRunning(Number(pid))) return true;
  return lstat(path).then(
    ({ mtimeMs }) => Math.abs(Date.now() - mtimeMs) > STALE_MS,
    (error: unknown) => codeOf(error) !== "ENOENT",
  );
}

/** Waits for the lock. Gives the abandoned files and, last, our own; or none if no lock file can be created. */
async function acquire(name: string, signal?: AbortSignal): Promise<string[]> {
  await mkdir(dirname(name), { recursive: true }).catch(ignore);
  let files: string[] = [];
  for (;;) {
    const path = files.length === 0 ? name : `${name}.${files.length}`;
    files.push(path);
    try {
      await writeFile(path, `${hostname()}\n${process.pid}`, { flag: "wx" });
      return files;
    } catch (error) {
      if (codeOf(error) !== "EEXIST") return [];
    }
    if (await isAbandoned(path)) continue;
    files = [];
    await sleep(POLL_MS, undefined, { signal });
  }
}

export async function withLock<T>(name: string, task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  const files = await acquire(name, signal);
  const own = files.at(-1);
  const heartbeat =
    own && setInterval(() => void utimes(own, new Date(), new Date()).catch(ignore), HEARTBEAT_MS);
  try {
    return await task();
  } finally {
    clearInterval(heartbeat);
    for (const path of files) await rm(path, { force: true }).catch(ignore);
  }
}
