// Several processes, and several users, on one cache.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { lutimes, mkdir, open, readdir, readFile, rm, symlink, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { withLock } from "../../lib/base/download-lock.js";
import { listFiles } from "../../lib/hub/variants/index.js";
import { CPU_HOST, CPU_VARIANT } from "../support/hub/fixtures.js";
import { faults, scratchFolder, variantFiles } from "../support/hub/index.js";
import { hash } from "../support/hub/store.js";
import { canDropPrivileges, runUnprivileged } from "./other-user.js";
import { binaryOf, captureWarnings, fails, goOffline, hubWithKernel, load, REPO } from "./helpers.js";

const binary = randomBytes(4_000_000);
const oid = hash("sha256", binary);
type Hub = Awaited<ReturnType<typeof hubWithKernel>>;
const inCache = (hub: Hub, path: string) => join(hub.cache, "kernels--kernels-community--demo", path);
const downloads = (hub: Hub) => hub.requests.filter(({ path }) => path.startsWith("/storage"));
const LONG_AGO = new Date(0);

/** Prints the hash of the binary as it is at the moment that the load returns. */
const LOAD = `
  import { createHash } from "node:crypto";
  import { readFileSync } from "node:fs";
  import { resolveKernel } from ${JSON.stringify(new URL("../../dist/hub/resolve.js", import.meta.url))};
  const onProgress = ({ loaded }) => process.send?.(loaded);
  const { directory } = await resolveKernel("${REPO}", ${JSON.stringify(CPU_HOST)}, { onProgress });
  console.log(createHash("sha256").update(readFileSync(directory + "/_demo.so")).digest("hex"));`;

function startLoader() {
  const child = spawn(process.execPath, ["--input-type=module", "--eval", LOAD], {
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const reaches = (bytes: number) =>
    new Promise((resolve) => child.on("message", (loaded: number) => loaded >= bytes && resolve(loaded)));
  return { child, reaches, output: child.stdout!.toArray().then((chunks) => chunks.join("").trim()) };
}

describe("a downloader that is killed", () => {
  test("while ten wait is replaced by one of them, and all ten read the right bytes", async () => {
    const hub = await hubWithKernel({ binary });
    vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "100");
    hub.inject(/storage/, faults.stallAfter(3_000_000), 1);
    const first = startLoader();
    await first.reaches(2e6);
    const waiters = Array.from({ length: 10 }, startLoader);
    await Promise.all(waiters.map(({ reaches }) => reaches(0)));
    first.child.kill("SIGKILL");
    expect(await Promise.all(waiters.map(({ output }) => output))).toEqual(Array(10).fill(oid));
    expect(downloads(hub).map(({ headers }) => headers.range)).toEqual([
      undefined,
      expect.stringMatching(/^bytes=\d{7}-$/),
    ]);
    expect((await listFiles(hub.cache)).join()).not.toMatch(/incomplete|\.lock/);
  });

  test("leaves nothing that loads offline", async () => {
    const hub = await hubWithKernel({ binary });
    hub.inject(/storage/, faults.stallAfter(3_000_000), 1);
    const { child, reaches } = startLoader();
    await reaches(2e6);
    child.kill("SIGKILL");
    await once(child, "exit");
    goOffline();
    await fails(load(), "NOT_CACHED");
  });
});

test("a writer that was taken for dead cannot reach the blob", async () => {
  const hub = await hubWithKernel({ binary });
  await mkdir(inCache(hub, "blobs"), { recursive: true });
  const writer = await open(inCache(hub, `blobs/${oid}.other.node-kernels.incomplete`), "w");
  onTestFinished(() => writer.close());
  await writer.write(binary.subarray(0, 2_000_000));
  const kernel = await load();
  expect(downloads(hub)[0].headers.range).toBe("bytes=2000000-");
  await writer.truncate();
  await writer.write(Buffer.alloc(1), 0, 1, binary.length - 1);
  expect(hash("sha256", binaryOf(kernel))).toBe(oid);
});

test("downloads are right whenever their locks and partial files are deleted", async () => {
  const hub = await hubWithKernel({ binary });
  const meddle = async (delay: number) => {
    await sleep(delay);
    for (const folder of ["blobs", "node-kernels/1"].map((name) => inCache(hub, name))) {
      for (const name of await readdir(folder).catch(() => []))
        if (/\.lock|\.incomplete$/.test(name)) await rm(join(folder, name), { force: true });
    }
  };
  const delays = fc.array(fc.nat(150), { minLength: 10, maxLength: 20 });
  const property = fc.asyncProperty(delays, async (times) => {
    await rm(hub.cache, { recursive: true, force: true });
    const read = async () => hash("sha256", binaryOf(await load()));
    const [hashes] = await Promise.all([Promise.all([read(), read(), read()]), ...times.map(meddle)]);
    expect(hashes).toEqual([oid, oid, oid]);
  });
  await fc.assert(property, { seed: 11, numRuns: 6 });
});

test.each<[string, (path: string) => Promise<unknown>]>([
  ["a dead process's", (path) => writeFile(path, `${hostname()}\n${2 ** 30}`)],
  [
    "another host's old",
    (path) => writeFile(path, "elsewhere\n1").then(() => utimes(path, LONG_AGO, LONG_AGO)),
  ],
  ["an unreadable, undeletable", (path) => mkdir(path).then(() => utimes(path, LONG_AGO, LONG_AGO))],
  ["a dangling", (path) => symlink("nowhere", path).then(() => lutimes(path, LONG_AGO, LONG_AGO))],
])("%s lock file is taken over by exactly one of ten waiters", async (_, create) => {
  const path = join(await scratchFolder(), "blob.lock");
  await create(path);
  const giveUp = new AbortController();
  let holders = 0;
  // A waiter may still get the lock after the holder has given up.
  const givenUp = once(giveUp.signal, "abort");
  const hold = () => (holders++, givenUp);
  const waiters = Promise.allSettled(Array.from({ length: 10 }, () => withLock(path, hold, giveUp.signal)));
  await expect.poll(() => holders, { timeout: 10_000 }).toBeGreaterThan(0);
  await sleep(100);
  const counted = holders;
  giveUp.abort();
  await waiters;
  expect(counted).toBe(1);
});

test("a cache that cannot take a new commit gives the old one, with a warning", async () => {
  const hub = await hubWithKernel();
  const warnings = captureWarnings();
  const kernel = await load();
  const newer = hub.publish(REPO, { "README.md": "new" });
  await writeFile(inCache(hub, `snapshots/${newer}`), "a file where the folder must go");
  expect(await load()).toEqual(kernel);
  expect(warnings).toEqual([expect.stringMatching(/cached copy.*snapshots/)]);
});

describe.runIf(await canDropPrivileges())("a user with no home folder", () => {
  test("loads from a read-only cache after the branch has gained a commit", async () => {
    const hub = await hubWithKernel({ binary });
    await load();
    hub.publish(REPO, variantFiles(CPU_VARIANT, { binary: "newer" }));
    const { stdout, stderr } = await runUnprivileged(LOAD, hub.cache, "read-only");
    expect(stdout.trim(), stderr).toBe(oid);
    expect(stderr).toMatch(/cached copy.*EACCES/);
  });

  test("gets past another user's unreadable lock and partial file", async () => {
    const hub = await hubWithKernel({ binary });
    const leftovers = [`node-kernels/1/${oid}.lock`, `blobs/${oid}.other.node-kernels.incomplete`];
    const paths = leftovers.map((path) => inCache(hub, path));
    for (const path of paths) {
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, "private", { mode: 0o000 });
      await utimes(path, LONG_AGO, LONG_AGO);
    }
    const { stdout, stderr } = await runUnprivileged(LOAD, hub.cache, "shared");
    expect(stdout.trim(), stderr).toBe(oid);
    expect(await readFile(paths[0], "utf8")).toBe("private");
  });

  test("chooses a variant, and is told which variable names a cache", async () => {
    const hub = await hubWithKernel();
    await mkdir(hub.cache);
    const script = `
      import { hasKernel } from "node-kernels";
      console.log(typeof await hasKernel("${REPO}"));
      delete process.env.HF_HUB_CACHE;
      await hasKernel("${REPO}").catch(({ code, message }) => console.log(code, message));`;
    const { stdout, stderr } = await runUnprivileged(script, hub.cache, "shared");
    expect(stdout, stderr).toMatch(/^boolean\nIO_ERROR This user has no home folder\. Set HF_HOME/);
  });
});
