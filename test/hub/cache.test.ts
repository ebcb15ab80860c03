import { cp, lstat, readFile, readlink, realpath, rm, stat, utimes, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { cacheRoot, isSafePath } from "../../lib/hub/cache-layout.js";
import { listFiles } from "../../lib/hub/variants/index.js";
import { CPU_HOST, CPU_VARIANT, CUDA_VARIANT, H100_HOST } from "../support/hub/fixtures.js";
import { hash } from "../support/hub/store.js";
import { faults, scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import { binaryOf, captureWarnings, fails, goOffline, hubWithKernel, load, REPO } from "./helpers.js";

const FOLDER = "kernels--kernels-community--demo";

test("the layout is huggingface_hub's", async () => {
  const hub = await hubWithKernel({ binary: "abc" });
  const { directory } = await load();
  expect(await readlink(join(directory, "_demo.so"))).toBe(`../../../../blobs/${hash("sha256", "abc")}`);
  expect(await readFile(join(hub.cache, FOLDER, "refs/v1"), "utf8")).toBe(hub.commit);
});

test.each([
  [{ KERNELS_CACHE: "/a", HF_HUB_CACHE: "/b" }, "/a"],
  [{ KERNELS_CACHE: "", HF_HUB_CACHE: "~/b", HUGGINGFACE_HUB_CACHE: "/c" }, "/home/me/b"],
  [{ HF_HOME: "${HOME}/$UNSET_NAME" }, "/home/me/$UNSET_NAME/hub"],
  [{ HF_HOME: undefined, XDG_CACHE_HOME: "/x" }, "/x/huggingface/hub"],
  [{ HF_HOME: undefined, XDG_CACHE_HOME: undefined }, "/home/me/.cache/huggingface/hub"],
])("with %j the cache is %s", async (variables, expected) => {
  await useHub();
  for (const [name, value] of Object.entries({ HOME: "/home/me", ...variables })) vi.stubEnv(name, value);
  expect(cacheRoot()).toBe(expected);
});

test("a cache that cannot be written is an IO_ERROR", async () => {
  await hubWithKernel();
  vi.stubEnv("HF_HUB_CACHE", join(await scratchFolder({ file: "" }), "file"));
  await fails(load(), "IO_ERROR", /file/);
});

describe("whatever loaded once", () => {
  const selectors = [
    () => ({}),
    () => ({ version: 1 }),
    () => ({ revision: "v1" }),
    (revision: string) => ({ revision }),
  ];

  test.each(selectors)("loads offline from a moved cache, with no request (%#)", async (selector) => {
    const hub = await hubWithKernel({ binary: "abc" });
    await load(selector(hub.commit));
    const moved = join(await scratchFolder(), "cache");
    await cp(hub.cache, moved, { recursive: true, verbatimSymlinks: true });
    await rm(hub.cache, { recursive: true });
    vi.stubEnv("HF_HUB_CACHE", moved);
    goOffline();
    hub.takeRequests();
    expect(String(binaryOf(await load(selector(hub.commit))))).toBe("abc");
    expect(hub.requests).toEqual([]);
  });

  test.each([
    ["answers 503", faults.status(503, {})],
    ["is rate-limited", faults.rateLimit(300)],
    ["hangs", faults.hang],
    ["is a login page", faults.editBody(() => "<html>")],
  ])("loads after one request when the Hub %s", async (_, fault) => {
    const hub = await hubWithKernel();
    const warnings = captureWarnings();
    const kernel = await load();
    vi.stubEnv("HF_HUB_ETAG_TIMEOUT", "0.5");
    hub.inject(/./, fault);
    hub.takeRequests();
    expect(await load()).toEqual(kernel);
    expect(hub.requests).toHaveLength(1);
    expect(warnings).toEqual([expect.stringContaining("cached copy")]);
  });

  test("loads when the connection drops, and when nothing listens", async () => {
    const hub = await hubWithKernel();
    captureWarnings();
    const kernel = await load();
    hub.inject(/./, faults.cutAfter(1));
    expect(await load()).toEqual(kernel);
    await hub.close();
    expect(await load()).toEqual(kernel);
  });

  test("loads offline after a failed update, and after an update for another GPU", async () => {
    const hub = await hubWithKernel();
    await load();
    hub.publish(REPO, { ...variantFiles(CPU_VARIANT, { binary: "new" }), ...variantFiles(CUDA_VARIANT) });
    hub.inject(/storage/, faults.flipBit, 2);
    await fails(load(), "INTEGRITY");
    await load({ version: 1 }, REPO, H100_HOST);
    goOffline();
    expect((await load()).revision).toBe(hub.commit);
  });

  test("loads offline from a cache without symlinks", async () => {
    await hubWithKernel();
    vi.stubEnv("HF_HUB_DISABLE_SYMLINKS", "1");
    const kernel = await load();
    const binary = await lstat(join(kernel.directory, "_demo.so"));
    expect(binary.isFile()).toBe(true);
    // It shares its bytes with the blob, so a model does not fill the disk twice.
    expect(binary.nlink).toBe(2);
    goOffline();
    expect(await load({ version: 1 }, REPO, { ...CPU_HOST, torchStableAbi: undefined })).toEqual(kernel);
  });
});

test.each(["C:evil", "a/b.so:stream", "a/NUL", "com1.txt", "a./b", ".. /b", "a?"])(
  "%j is an unsafe path only on Windows",
  (path) => expect([isSafePath(path, false), isSafePath(path, true)]).toEqual([true, false]),
);

test("a miss offline names the command that fills the cache", async () => {
  const hub = await hubWithKernel();
  hub.publish(REPO, variantFiles(CUDA_VARIANT));
  await load();
  goOffline();
  await fails(
    load({ version: 2 }),
    "NOT_CACHED",
    /node-kernels download kernels-community\/demo --version 2/,
  );
  await fails(load({}, REPO, H100_HOST), "NOT_CACHED", /cu130-x86_64-linux: not in the cache.*download/s);
  await fails(load({}, "kernels-community/other"), "NOT_CACHED");
});

describe.each(["our", "Python's"])("damage to %s cache", (writer) => {
  async function cached() {
    const hub = await hubWithKernel({ binary: "abc" });
    const kernel = await load();
    if (writer !== "our") await rm(join(hub.cache, FOLDER, "node-kernels"), { recursive: true });
    return { hub, library: join(kernel.directory, "_demo.so"), pinned: () => load({ revision: hub.commit }) };
  }

  test.each([
    [
      "changed in place",
      async (path: string) => {
        const { atime, mtime } = await stat(path);
        await writeFile(path, "abd");
        await utimes(path, atime, mtime);
      },
    ],
    ["emptied", (path: string) => writeFile(path, "")],
    ["deleted", (path: string) => rm(path)],
    ["left without its blob", async (path: string) => rm(await realpath(path))],
  ])("a binary %s is refused offline, and repaired online", async (_, damage) => {
    const { library, pinned } = await cached();
    await damage(library);
    goOffline();
    const outcome = await pinned().then(
      (kernel) => String(binaryOf(kernel)),
      ({ code }) => code,
    );
    expect(["abc", "INTEGRITY", "NOT_CACHED"]).toContain(outcome);
    vi.stubEnv("HF_HUB_OFFLINE", "0");
    expect(String(binaryOf(await pinned()))).toBe("abc");
  });

  test("an added library is refused, and Python's bytecode is not", async () => {
    const { library, pinned } = await cached();
    await writeFile(join(dirname(library), "x.pyc"), "");
    await pinned();
    await writeFile(join(dirname(library), "_added.so"), "");
    await fails(pinned(), "INTEGRITY", /_added\.so is not part/);
  });

  test("garbled records cost nothing but a check", async () => {
    const { hub, pinned } = await cached();
    const folder = join(hub.cache, FOLDER);
    for (const path of await listFiles(folder))
      if (path.startsWith("node-kernels")) await writeFile(join(folder, path), "{");
    goOffline();
    expect(String(binaryOf(await pinned()))).toBe("abc");
  });
});
