// Fetches tvm-ffi's real wheel from indexes on loopback that behave well and badly.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import fc from "fast-check";
import { afterAll, afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { hostPlatform } from "../../lib/base/declaration.js";
import {
  ensurePackages,
  packagesDirectory,
  packagesKey,
  readWheelsLockfile,
  toolchainDirectory,
} from "../../lib/toolchain/packages.js";
import { ensureProgram } from "../../lib/toolchain/tools.js";
import { downloadWheel } from "../../lib/toolchain/wheels/download.js";
import { IndexClient } from "../../lib/toolchain/wheels/index-client.js";
import { transferSize } from "../../lib/toolchain/wheels/pin.js";
import { unpackWheel } from "../../lib/toolchain/wheels/unpack.js";
import { pinMembers } from "../../scripts/release/wheel-ranges.js";
import { scratchFolder } from "../support/hub/index.js";
import { runNode } from "../support/process.js";
import { cert, key, secure, splice, start } from "../support/tls.js";
import { ISOLATED, startIndex } from "./package-index.js";

const downloads = mkdtempSync(join(tmpdir(), "wheels-"));
afterAll(() => rmSync(downloads, { recursive: true }));

async function realWheel(set: string) {
  const [pin] = readWheelsLockfile()[packagesKey(set, hostPlatform)];
  const path = await downloadWheel(new IndexClient(), pin, downloads);
  return { file: pin.file, path, bytes: readFileSync(path) };
}

const [wheel, ninja] = [await realWheel("tvm-ffi"), await realWheel("ninja")];
const FILES = { [wheel.file]: wheel.bytes, [ninja.file]: ninja.bytes };
const MEGABYTE = 1024 * 1024;

const sha256 = (bytes: Buffer) => createHash("sha256").update(bytes).digest("hex");
const hashesIn = (folder: string) =>
  Object.fromEntries(
    readdirSync(folder, { recursive: true, encoding: "utf8" })
      .filter((path) => statSync(join(folder, path)).isFile())
      .map((path) => [path, sha256(readFileSync(join(folder, path)))]),
  );

execFileSync("python3", ["-m", "zipfile", "-e", wheel.path, join(downloads, "reference")]);
const REFERENCE = hashesIn(join(downloads, "reference"));

const setEnvironment = (variables: object) =>
  Object.entries(variables).forEach(([name, value]) => vi.stubEnv(name, value));

let index: Awaited<ReturnType<typeof startIndex>>;
beforeEach(async () => {
  index = await startIndex(FILES);
  setEnvironment({
    ...ISOLATED,
    NODE_KERNELS_TOOLCHAIN_DIR: join(await scratchFolder(), "tool chain é"),
    PIP_INDEX_URL: `${index.origin}/simple`,
    PIP_RETRIES: "0",
  });
});
afterEach(() => vi.unstubAllEnvs());

async function expectInstall(options = {}) {
  const folder = await ensurePackages("tvm-ffi", options);
  expect(hashesIn(folder)).toEqual(REFERENCE);
  expect(readdirSync(toolchainDirectory())).toEqual([basename(folder)]);
}

async function expectFailure(pattern: RegExp) {
  const error = await ensurePackages("tvm-ffi").catch((thrown) => thrown);
  expect(error).toMatchObject({ code: "NO_TOOLCHAIN", message: expect.stringMatching(pattern) });
  expect(existsSync(packagesDirectory("tvm-ffi"))).toBe(false);
  return error.message;
}

const fetchInProcess = (set = "tvm-ffi", launcher?: string[]) =>
  runNode(
    [
      "--input-type=module",
      "-e",
      `await (await import("./dist/toolchain/packages.js")).ensurePackages("${set}");`,
    ],
    { PATH: "" },
    undefined,
    launcher,
  );

describe("a set of wheels", () => {
  it("is unpacked as Python unpacks it, with its size stated first", async () => {
    const [onProgress, onBytes] = [vi.fn(), vi.fn()];
    await expectInstall({ onProgress, onBytes });
    expect(onProgress.mock.calls).toEqual([
      [expect.stringMatching(/^Fetching apache-tvm-ffi==.* \(\d MB\)$/)],
    ]);
    const { length } = wheel.bytes;
    expect([onBytes.mock.calls[0], onBytes.mock.lastCall]).toEqual([
      [0, length],
      [length, length],
    ]);
    expect(index.requests[0].path).toBe("/simple/apache-tvm-ffi/");
  });

  it("has its programs where pip puts them, ready to run", async () => {
    const program = await ensureProgram("ninja", { pinned: true });
    expect(execFileSync(program, ["--version"], { encoding: "utf8" })).toMatch(/^1\.13/);
  });

  it("travels once for racing processes that have no Python", async () => {
    const outcomes = await Promise.all([1, 2, 3].map(() => fetchInProcess()));
    expect(outcomes.map(({ code, stderr }) => [code, stderr])).toEqual(Array(3).fill([0, ""]));
    await expectInstall();
    expect(index.sent).toBe(wheel.bytes.length);
  });

  it("clears away what a killed process left", async () => {
    mkdirSync(`${packagesDirectory("tvm-ffi")}.partial/staged-1/files`, { recursive: true });
    await expectInstall();
  });

  it("is resumed after an abort", async () => {
    const controller = new AbortController();
    index.alter = (reply) => ({ ...reply, stop: { after: 1.5 * MEGABYTE, how: "stall" } });
    const onBytes = (loaded: number) => loaded >= MEGABYTE && controller.abort();
    await expect(ensurePackages("tvm-ffi", { signal: controller.signal, onBytes })).rejects.toMatchObject({
      code: "ABORTED",
    });
    Object.assign(index, { alter: (reply) => reply, sent: 0 });
    await expectInstall();
    expect(index.sent).toBeLessThanOrEqual(wheel.bytes.length - MEGABYTE);
  });

  it.each([
    ["has one wrong bit", (bytes) => Buffer.from(bytes).fill(bytes[9999] ^ 1, 9999, 10000), /has the hash/],
    ["is cut short", (bytes) => bytes.subarray(0, -1), /ended after/],
    ["is too long", (bytes) => Buffer.concat([bytes, bytes]), /is larger than/],
    ["is a login page", () => Buffer.from("<html>"), /ended after 6 of/],
  ])("is refused when the wheel %s", async (_, damage, pattern) => {
    index.alter = (reply) => ({ ...reply, body: damage(reply.body) });
    await expectFailure(pattern);
    index.alter = (reply) => reply;
    await expectInstall();
  });

  it.each([
    ["downloading", ninja.bytes.length - 1],
    ["unpacking", ninja.bytes.length],
  ])("leaves nothing behind if files can grow no more while %s", async (_, limit) => {
    const { stderr } = await fetchInProcess("ninja", ["/usr/bin/prlimit", `--fsize=${limit}`]);
    expect(stderr).toMatch(/enough free space[^]*EFBIG/);
    expect(readdirSync(toolchainDirectory())).toEqual([]);
    expect(existsSync(await ensureProgram("ninja", { pinned: true }))).toBe(true);
  });
});

describe("some members of a wheel", () => {
  async function fetchMembers(members: string) {
    const pin = await pinMembers(wheel.path, wheel.file, members);
    const folder = await scratchFolder();
    await unpackWheel(await downloadWheel(new IndexClient(), pin, folder), pin, join(folder, "out"), members);
    const wanted = Object.entries(REFERENCE).filter(
      ([path]) => RegExp(members).test(path) || path.includes("dist-info/licenses/"),
    );
    expect(hashesIn(join(folder, "out"))).toEqual(Object.fromEntries(wanted));
    return pin;
  }

  it("travel without the rest", async () => {
    const pin = await fetchMembers("^tvm_ffi/include/");
    expect(index.sent).toBe(transferSize([pin]));
    expect(index.sent).toBeLessThan(wheel.bytes.length / 3);
  });

  it("arrive whichever they are, over connections that are cut, from a server with or without ranges", async () => {
    vi.stubEnv("PIP_RETRIES", "5");
    const paths = fc.subarray(Object.keys(REFERENCE), { minLength: 1, maxLength: 5 });
    const check = async (chosen: string[], cutAfter: number, knowsRanges: boolean) => {
      let cuts = 1;
      index.alter = (reply) => ({
        ...(knowsRanges ? reply : { status: 200, body: wheel.bytes }),
        stop: cuts-- > 0 ? { after: cutAfter, how: "cut" } : undefined,
      });
      await fetchMembers(chosen.map((path) => `^${path}$`).join("|"));
    };
    await fc.assert(fc.asyncProperty(paths, fc.nat(200_000), fc.boolean(), check), { seed: 1, numRuns: 12 });
  });
});

it.each(["../outside", "/outside", "a/../../outside", "a.data/scripts/../../outside", "..\\outside"])(
  "a member named %s is refused",
  async (name) => {
    const folder = await scratchFolder();
    const path = join(folder, "bad.whl");
    const member = name.startsWith("/") ? folder + name : name;
    const script =
      "import sys, zipfile\nwith zipfile.ZipFile(sys.argv[1], 'w') as z: z.writestr(zipfile.ZipInfo(sys.argv[2]), 'x')";
    execFileSync("python3", ["-c", script, path, member]);
    const pin = { file: "bad.whl", ranges: [[0, statSync(path).size]] as [number, number][], sha256: "" };
    await expect(unpackWheel(path, pin, join(folder, "out"))).rejects.toThrow(
      /(absolute|invalid relative) path/,
    );
    expect(readdirSync(folder)).toEqual(["bad.whl"]);
  },
);

describe("pip's settings", () => {
  it("can name a folder of wheels, for a machine with no network", async () => {
    setEnvironment({ PIP_NO_INDEX: "1", PIP_FIND_LINKS: downloads });
    await expectFailure(/does not list apache_tvm_ffi-.*\.whl/);
    setEnvironment({ PIP_FIND_LINKS: new URL(`file://${await scratchFolder(FILES)}`).href });
    await expectInstall();
    expect(index.requests).toEqual([]);
  });

  it("can name a second index, which serves when the first one's wheel is wrong", async () => {
    vi.stubEnv("PIP_EXTRA_INDEX_URL", `${(await startIndex(FILES)).origin}/simple/`);
    index.alter = (reply) => ({ ...reply, body: Buffer.alloc(reply.body.length) });
    await expectInstall();
  });

  it("can hold a login, which goes to the index alone and into no message", async () => {
    const storage = await startIndex(FILES);
    vi.stubEnv("PIP_INDEX_URL", `${index.origin.replace("//", "//me:se%40cret@")}/simple`);
    index.alter = () => ({ status: 401 });
    expect(await expectFailure(/answered 401.*A login goes in/)).not.toMatch(/cret/);

    index.alter = (_, { path }) => ({ status: 302, headers: { location: storage.origin + path } });
    await expectInstall();
    const logins = ({ requests }) => new Set(requests.map(({ headers }) => headers.authorization));
    expect([logins(index), logins(storage)]).toEqual([
      new Set([`Basic ${btoa("me:se@cret")}`]),
      new Set([undefined]),
    ]);
  });

  it("can trust a host", async () => {
    vi.stubEnv("PIP_INDEX_URL", `${await secure(index.origin)}/simple`);
    await expectFailure(/self-signed certificate/);
    vi.stubEnv("PIP_TRUSTED_HOST", "127.0.0.1");
    await expectInstall();
  });

  it("can name a proxy, a certificate authority and a client's certificate", async () => {
    const origin = await secure(index.origin, { requestCert: true, ca: cert });
    const tunnels = [];
    const proxy = createServer().on("connect", ({ url }, socket) => {
      tunnels.push(`https://${url}`);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      splice(socket, origin);
    });
    const folder = await scratchFolder({ "ca.pem": cert, "me.pem": `${cert}\n${key}` });
    setEnvironment({
      PIP_INDEX_URL: `${origin}/simple`,
      PIP_PROXY: await start(proxy, "http"),
      PIP_CERT: join(folder, "ca.pem"),
      PIP_CLIENT_CERT: join(folder, "me.pem"),
    });
    await expectInstall();
    expect(new Set(tunnels)).toEqual(new Set([origin]));
  });
});
