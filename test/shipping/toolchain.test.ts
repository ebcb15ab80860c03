import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { platformsWith } from "../../lib/base/declaration.js";
import {
  ensurePackages,
  packagesDirectory,
  packageSets,
  packagesKey,
  readWheelsLockfile,
} from "../../lib/toolchain/packages.js";
import { ensureNvcc } from "../../lib/toolchain/tools.js";

let scratch: string;

beforeEach(() => {
  scratch = mkdtempSync(join(tmpdir(), "tool chain é-"));
  vi.stubEnv("NODE_KERNELS_TOOLCHAIN_DIR", join(scratch, "tools"));
});

afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(scratch, { recursive: true });
});

it("has pins for every set of wheels and no others; `npm run pin` writes them", () => {
  const keys = Object.entries(packageSets)
    .filter(([, { pip }]) => pip)
    .flatMap(([name, set]) => platformsWith(name, set).map((platform) => packagesKey(name, platform)));
  expect(Object.keys(readWheelsLockfile())).toEqual(keys);
});

describe("fetching a pinned package set", () => {
  it("names micromamba if it is missing", async () => {
    vi.stubEnv("PATH", scratch);
    await expect(ensurePackages("nvcc12")).rejects.toThrow(/needs micromamba/);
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
