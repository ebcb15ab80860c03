import { execFileSync } from "node:child_process";
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { toolchain } from "../../lib/base/declaration.js";
import { ensurePackages, packagesDirectory, toolchainDirectory } from "../../lib/toolchain/packages.js";
import { ensureNvcc } from "../../lib/toolchain/tools.js";

let scratch: string;

beforeEach(() => {
  scratch = mkdtempSync(join(tmpdir(), "tool chain é-"));
  mkdirSync(join(scratch, "wheels"));
  vi.stubEnv("NODE_KERNELS_TOOLCHAIN_DIR", join(scratch, "tools"));
  // The real pip, with a folder for its only source.
  vi.stubEnv("PIP_NO_INDEX", "1");
  vi.stubEnv("PIP_FIND_LINKS", pathToFileURL(join(scratch, "wheels")).href);
});

afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(scratch, { recursive: true });
});

/** Offers a small wheel under the name and version that the `ninja` set pins. */
function offerWheel(): void {
  const [name, version] = toolchain.packages.ninja.pip[0].split("==");
  const info = join(scratch, `${name}-${version}.dist-info`);
  mkdirSync(info);
  writeFileSync(join(info, "METADATA"), `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n`);
  writeFileSync(join(info, "WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
  writeFileSync(join(info, "RECORD"), "");
  writeFileSync(join(scratch, "payload"), "whole");
  const wheel = join(scratch, "wheels", `${name}-${version}-py3-none-any.whl`);
  execFileSync("python3", ["-m", "zipfile", "-c", wheel, info, join(scratch, "payload")]);
}

describe("fetching a pinned package set", () => {
  it("gives racing callers one whole folder, and then needs no client", async () => {
    offerWheel();
    const folders = await Promise.all([1, 2, 3].map(() => ensurePackages("ninja")));
    expect(new Set(folders).size).toBe(1);
    expect(readFileSync(join(folders[0], "payload"), "utf8")).toBe("whole");
    expect(readdirSync(toolchainDirectory())).toEqual([basename(folders[0])]);

    vi.stubEnv("PATH", "");
    await expect(ensurePackages("ninja")).resolves.toBe(folders[0]);
  });

  it("passes on the client's complaint and leaves nothing behind", async () => {
    const message = expect.stringMatching(/ninja==[^]*No matching distribution/);
    await expect(ensurePackages("ninja")).rejects.toMatchObject({ code: "NO_TOOLCHAIN", message });
    expect(readdirSync(toolchainDirectory())).toEqual([]);
  });

  it("names the client that is missing", async () => {
    vi.stubEnv("PATH", scratch);
    await expect(ensurePackages("ninja")).rejects.toThrow(/needs python3 with pip/);
    await expect(ensurePackages("nvcc12")).rejects.toThrow(/needs micromamba/);
  });

  it("can be aborted, and clears away only old leftovers", async () => {
    const [old, young] = ["old", "young"].map((age) => `${packagesDirectory("ninja")}.partial-${age}`);
    for (const folder of [old, young]) mkdirSync(folder, { recursive: true });
    utimesSync(old, 0, 0);
    await expect(ensurePackages("ninja", { signal: AbortSignal.abort() })).rejects.toMatchObject({
      code: "ABORTED",
    });
    expect(readdirSync(dirname(old))).toEqual([basename(young)]);
  });

  it("refuses an unknown set, platform or CUDA version", async () => {
    await expect(ensurePackages("constructor")).rejects.toThrow(/Choose one of: .*ninja/);
    await expect(ensurePackages("ninja", { platform: "win32-x64" })).rejects.toThrow(
      /linux-x64, linux-arm64/,
    );
    await expect(ensureNvcc(11)).rejects.toThrow(/Choose one of: 12, 13/);
  });
});

it("uses an installed nvcc, unless it is too old or the pinned one is asked for", async () => {
  const path = join(scratch, "nvcc");
  const install = (release: string) =>
    writeFileSync(path, `#!/bin/sh\necho "Cuda compilation tools, release ${release}, V0"\n`, {
      mode: 0o755,
    });
  vi.stubEnv("CUDACXX", path);
  mkdirSync(packagesDirectory("nvcc12"), { recursive: true });
  const pinned = join(packagesDirectory("nvcc12"), "bin", "nvcc");

  install("12.9");
  expect(await ensureNvcc(12)).toEqual({ path, version: [12, 9] });
  expect((await ensureNvcc(12, { pinned: true })).path).toBe(pinned);
  install("12.1");
  expect((await ensureNvcc(12)).path).not.toBe(path);
});
