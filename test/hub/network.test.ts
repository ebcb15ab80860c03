import { randomBytes } from "node:crypto";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { Progress } from "../../lib/hub/types.js";
import { listFiles } from "../../lib/hub/variants/index.js";
import { CPU_VARIANT } from "../support/hub/fixtures.js";
import { listen, shutDown } from "../support/hub/http.js";
import { faults, scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import {
  binaryOf,
  captureWarnings,
  downloadModelFiles,
  fails,
  hubWithKernel,
  load,
  REPO,
} from "./helpers.js";

const binary = randomBytes(3_000_000);
const STORAGE = /GET \/storage/;
const VARIANT_TREE = /tree\/.*linux$/;
type Entry = { path: string };

describe("a damaged download is never kept", () => {
  test.each([
    ["a flipped bit", faults.flipBit, /has the hash/],
    ["a short body", faults.editBody((bytes) => bytes.subarray(0, 100)), /ended after 100 of 3000000/],
    ["a long body", faults.editBody((bytes) => Buffer.concat([bytes, bytes])), /larger than the listed/],
    ["a login page", faults.editBody(() => "<html>Sign in</html>"), /ended after/],
  ])("%s", async (_, fault, message) => {
    const hub = await hubWithKernel({ binary });
    hub.inject(STORAGE, fault);
    await fails(load(), "INTEGRITY", message);
    expect((await listFiles(hub.cache)).join()).not.toMatch(/snapshots|incomplete|\.lock|blobs\/\w{64}/);
    hub.clearFaults();
    hub.inject(STORAGE, fault, 1);
    expect(binaryOf(await load()).equals(binary)).toBe(true);
  });

  test("a small file is held to its git hash", async () => {
    const hub = await hubWithKernel();
    hub.inject(/metadata\.json/, faults.flipBit);
    await fails(load(), "INTEGRITY", /metadata\.json/);
  });

  test("a variant that differs from its own digest is refused", async () => {
    const hub = await hubWithKernel();
    hub.publish(REPO, { [`build/${CPU_VARIANT}/_demo.so`]: "of another build" });
    await fails(load(), "INTEGRITY", /_demo\.so has changed/);
  });
});

describe("what a server sends is not believed", () => {
  const entries = (edit: (entry: Entry) => object) => faults.editJson((list: Entry[]) => list.map(edit));
  test.each([
    [
      "a path that climbs",
      VARIANT_TREE,
      entries((e) => ({ ...e, path: `${e.path}/../../../../../../escaped` })),
    ],
    ["an absolute path", VARIANT_TREE, entries((e) => ({ ...e, path: "/escaped" }))],
    ["a path elsewhere", VARIANT_TREE, entries((e) => ({ ...e, path: "other/escaped" }))],
    ["a hash that is a path", VARIANT_TREE, entries((e) => ({ ...e, oid: "../../../escaped" }))],
    [
      "an LFS hash that is a path",
      VARIANT_TREE,
      entries((e) => ({ ...e, lfs: { oid: "../../../escaped" } })),
    ],
    ["a negative size", VARIANT_TREE, entries((e) => ({ ...e, size: -1 }))],
    ["a listing that is none", VARIANT_TREE, faults.editJson(() => ({}))],
    [
      "a commit that is a path",
      /refs/,
      faults.editJson(() => ({ branches: [{ name: "v1", targetCommit: "../escaped" }] })),
    ],
    ["a web page", /refs/, faults.editBody(() => "<html>")],
    ["an endless reply", /refs/, faults.editBody(() => " ".repeat(40e6))],
    ["a redirect loop", /refs/, faults.status(302, { location: "refs" })],
    ["a redirect to a file", /refs/, faults.status(302, { location: "file:///escaped" })],
  ])("%s", async (_, pattern, fault) => {
    const hub = await hubWithKernel();
    hub.inject(pattern, fault);
    await fails(load(), "HUB_ERROR");
    expect((await readdir(process.env.HF_HOME!, { recursive: true })).join()).not.toContain("escaped");
  });

  test("a gated repo says so", async () => {
    const hub = await hubWithKernel();
    hub.repo(REPO)!.gated = true;
    await fails(load(), "ACCESS_DENIED", /Ask for access/);
  });
});

describe("resuming", () => {
  const ranges = (hub: Awaited<ReturnType<typeof hubWithKernel>>) =>
    hub.requests.filter(({ path }) => path.startsWith("/storage")).map(({ headers }) => headers.range);

  test("a download that is cut again and again goes on where it was", async () => {
    const hub = await hubWithKernel({ binary });
    hub.inject(STORAGE, faults.cutAfter(400_000));
    const loaded: number[] = [];
    const onProgress = (event: Progress) =>
      event.phase === "download" && loaded.push(event.loaded / event.total);
    expect(binaryOf(await load({ onProgress })).equals(binary)).toBe(true);
    expect(ranges(hub).slice(1)).toEqual(expect.not.arrayContaining([undefined]));
    expect(ranges(hub).length).toBeGreaterThan(7);
    expect(loaded).toEqual(loaded.toSorted((a, b) => a - b));
    expect([loaded[0], loaded.at(-1)]).toEqual([0, 1]);
  });

  test.each([
    ["ignores Range", faults.ignoreRange],
    ["refuses Range", faults.status(416)],
  ])("a mirror that %s gives the right bytes", async (_, fault) => {
    const hub = await hubWithKernel({ binary });
    hub.inject(STORAGE, faults.cutAfter(1_500_000), 1);
    hub.inject(STORAGE, fault, 1);
    expect(binaryOf(await load()).equals(binary)).toBe(true);
  });

  test("a stalled download times out and is resumed", async () => {
    const hub = await hubWithKernel({ binary });
    vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
    hub.inject(STORAGE, faults.stallAfter(1_500_000), 1);
    const events: Progress[] = [];
    expect(binaryOf(await load({ onProgress: (event) => events.push(event) })).equals(binary)).toBe(true);
    expect(events).toContainEqual(
      expect.objectContaining({ reason: expect.stringMatching(/timed out after 0\.5 s/) }),
    );
    expect(JSON.stringify(events)).not.toContain("secret");
  });

  test("an aborted download is resumed by the next load", async () => {
    const hub = await hubWithKernel({ binary });
    hub.inject(STORAGE, faults.stallAfter(2_500_000), 1);
    const controller = new AbortController();
    const onProgress = (event: Progress) =>
      event.phase === "download" && event.loaded > 1e6 && controller.abort();
    await fails(load({ signal: controller.signal, onProgress }), "ABORTED");
    expect(binaryOf(await load()).equals(binary)).toBe(true);
    expect(ranges(hub)).toEqual([undefined, expect.stringMatching(/^bytes=\d{7}-$/)]);
    await fails(load({ signal: controller.signal, revision: hub.commit }), "ABORTED");
  });
});

test("an error in the caller's progress function ends the load, and the next one works", async () => {
  await hubWithKernel({ binary });
  const onProgress = () => {
    throw new RangeError("mine");
  };
  await expect(load({ onProgress })).rejects.toThrow(RangeError);
  expect(binaryOf(await load()).equals(binary)).toBe(true);
});

test("the Hub's notices become process warnings", async () => {
  const hub = await hubWithKernel();
  const warnings = captureWarnings();
  hub.inject(/tree/, (normal) => ({ ...normal(), headers: { "x-hf-warning": "maintenance at noon" } }));
  await load();
  expect(warnings).toEqual(["The Hub says: maintenance at noon"]);
});

describe("retries and limits", () => {
  test("every request of a load is retried", async () => {
    const hub = await hubWithKernel();
    const seen = new Set<string>();
    hub.inject(/./, (normal, request) =>
      seen.has(request.path) ? normal() : seen.add(request.path) && faults.status(503)(normal, request),
    );
    expect((await load()).revision).toBe(hub.commit);
  });

  test("a Hub that stays down is reported with its answer", async () => {
    const hub = await hubWithKernel();
    hub.inject(/./, faults.status(503));
    await fails(load(), "HUB_UNAVAILABLE", /answered 503 \(Injected fault/);
    expect(hub.requests).toHaveLength(6);
  });

  test("the rate limit is waited out and reported, unless the wait is endless or aborted", async () => {
    const hub = await hubWithKernel();
    const warnings = captureWarnings();
    hub.inject(/refs/, faults.rateLimit(86_400), 1);
    await fails(load(), "HUB_UNAVAILABLE", /429.*HF_TOKEN/);
    hub.inject(/refs/, faults.rateLimit(200), 1);
    const controller = new AbortController();
    await fails(load({ signal: controller.signal, onProgress: () => controller.abort() }), "ABORTED");
    hub.inject(/refs/, faults.rateLimit(0), 1);
    const events: Progress[] = [];
    await load({ onProgress: (event) => events.push(event) });
    expect(events[0]).toMatchObject({ phase: "wait", seconds: 1 });
    expect(warnings.at(-1)).toMatch(/rate limit.*1 s/);
  });

  test("a request that hangs can be aborted", async () => {
    const hub = await hubWithKernel();
    vi.stubEnv("HF_HUB_ETAG_TIMEOUT", "1500000000");
    hub.inject(/./, faults.hang);
    await fails(load({ signal: AbortSignal.timeout(200) }), "ABORTED");
    expect(hub.requests.length).toBeLessThan(2);
  });

  test("of a repo with thousands of files, only the chosen variant is listed", async () => {
    const hub = await hubWithKernel({ files: { "a.py": "a", "b.py": "b" } });
    const files = Object.fromEntries(Array.from({ length: 3000 }, (_, i) => [`${i}.py`, ""]));
    hub.publish(REPO, variantFiles("torch-cuda", { files }));
    hub.pageSize = 2;
    expect(await listFiles((await load()).directory)).toHaveLength(5);
    expect(hub.takeRequests().filter((line) => line.includes("/api/"))).toHaveLength(7);
  });

  test("a relative link to the next page is followed, and a loop of them is not", async () => {
    const hub = await hubWithKernel();
    hub.pageSize = 1;
    hub.inject(VARIANT_TREE, (normal) => ({ ...normal(), headers: { link: '<?cursor=1>; rel="next"' } }), 2);
    await fails(load(), "HUB_ERROR", /loop/);
    hub.inject(VARIANT_TREE, (normal) => ({ ...normal(), headers: { link: '<?cursor=1>; rel="next"' } }), 1);
    expect(await listFiles((await load()).directory)).toHaveLength(3);
  });
});

describe("the token", () => {
  test("goes to the Hub, and not to the host of a redirect or of a next page", async () => {
    const hub = await hubWithKernel();
    vi.stubEnv("HF_TOKEN", hub.token);
    hub.pageSize = 2;
    hub.inject(
      VARIANT_TREE,
      (normal) => {
        const reply = normal();
        return { ...reply, headers: { link: reply.headers!.link!.replace(hub.url, hub.storageUrl) } };
      },
      1,
    );
    await load();
    const sent = (origin: string) =>
      hub.requests.filter(({ url }) => url.origin === origin).map(({ headers }) => headers.authorization);
    expect(new Set(sent(hub.url))).toEqual(new Set([`Bearer ${hub.token}`]));
    expect(sent(hub.storageUrl)).toEqual([undefined, undefined]);
  });

  test("is read from its file as an editor saves it, unless that is switched off", async () => {
    const hub = await hubWithKernel();
    hub.repo(REPO)!.private = true;
    await writeFile(join(process.env.HF_HOME!, "token"), `\uFEFF${hub.token}\r\n`);
    await load();
    vi.stubEnv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes");
    await fails(load(), "NOT_FOUND");
  });

  test("is never quoted in an error", async () => {
    await hubWithKernel();
    vi.stubEnv("HF_TOKEN", "hf_secret\nsecond line");
    await fails(load(), "INVALID_ARGUMENT", /^(?!.*secret).*one line/s);
  });
});

test.each([
  ["HF_ENDPOINT", "not a url"],
  ["HF_HUB_ETAG_TIMEOUT", "soon"],
  ["ALL_PROXY", "socks5://127.0.0.1"],
])("%s=%s is named as the fault", async (name, value) => {
  await hubWithKernel();
  vi.stubEnv(name, value);
  await fails(load(), "INVALID_ARGUMENT", new RegExp(name));
});

test.each(["HTTP_PROXY", "all_proxy"])(
  "requests go through %s, except to hosts in NO_PROXY",
  async (name) => {
    const hub = await hubWithKernel({ binary });
    const forwarded: string[] = [];
    const proxy = createServer((incoming, response) => {
      const { url, method, headers } = incoming;
      if (!url!.startsWith("http://127.0.0.1:")) return void response.writeHead(403).end();
      forwarded.push(url!);
      incoming.pipe(
        request(url!, { method, headers }, (reply) =>
          reply.pipe(response.writeHead(reply.statusCode!, reply.headers)),
        ),
      );
    });
    vi.stubEnv(name, await listen(proxy));
    onTestFinished(() => shutDown(proxy));
    vi.stubEnv("NO_PROXY", new URL(hub.storageUrl).host);
    expect(binaryOf(await load()).equals(binary)).toBe(true);
    expect(forwarded.toSorted()).toEqual(
      hub.requests
        .map(({ url }) => url.href)
        .filter((url) => url.startsWith(hub.url))
        .sort(),
    );
    expect(forwarded).toHaveLength(hub.requests.length - 1);
  },
);

test("a model that is cached is not fetched again, and loads when the Hub is down", async () => {
  const hub = await useHub();
  captureWarnings();
  hub.publish("maker/model", { "model.safetensors": binary }, { type: "model", branch: "main" });
  const fetchModel = () => downloadModelFiles("maker/model", { include: () => true });
  const folder = await fetchModel();
  hub.takeRequests();
  await fetchModel();
  expect(hub.takeRequests().join()).not.toContain("resolve");
  hub.inject(/./, faults.status(500));
  expect(await fetchModel()).toBe(folder);
});

test.runIf(process.env.NODE_KERNELS_TEST_HUB)(
  "a file from huggingface.co (NODE_KERNELS_TEST_HUB=1)",
  async () => {
    vi.stubEnv("KERNELS_CACHE", await scratchFolder());
    onTestFinished(() => void vi.unstubAllEnvs());
    const include = (path: string) => path === "config.json";
    const folder = await downloadModelFiles("sentence-transformers/all-MiniLM-L6-v2", { include });
    expect(JSON.parse(await readFile(join(folder, "config.json"), "utf8"))).toMatchObject({
      model_type: "bert",
    });
  },
);
