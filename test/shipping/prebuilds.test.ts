import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeEach, describe, expect, it, vi } from "vitest";
import { bestFlavour, releasedFlavours, type Gpu } from "../../lib/native/flavours.js";
import { choosePrebuild, KERNEL_ADDON } from "../../lib/native/prebuilds.js";
import { unrecordedFiles, writeManifest } from "../../scripts/release/manifest.js";

const scratch = mkdtempSync(join(tmpdir(), "prebuilds-"));
afterAll(() => rmSync(scratch, { recursive: true }));
beforeEach(() => void vi.stubEnv("NODE_KERNELS_FLAVOUR", ""));

function platformFolder(flavours: string[]): string {
  const root = mkdtempSync(join(scratch, "platform-"));
  for (const flavour of flavours) {
    mkdirSync(join(root, flavour));
    writeFileSync(join(root, flavour, KERNEL_ADDON), flavour);
  }
  return root;
}

const version = (text: string) => text.split(".").map(Number) as [number, number];
const gpu = (capability: string, driver: string): Gpu => ({
  capability: version(capability),
  driver: version(driver),
});
const release = platformFolder(["cpu", ...releasedFlavours()]);

describe("the choice of a kernel addon", () => {
  it.each([
    ["7.5", "12.0", "cuda12-sm75"],
    ["8.0", "13.0", "cuda13-sm80"],
    ["8.7", "12.6", "cuda12-sm86"],
    ["8.9", "14.1", "cuda13-sm89"],
    ["9.0", "12.4", "cuda12-sm90"],
    ["9.0", "13.0", "cuda13-sm90"],
    ["9.1", "13.0", "cuda13-ptx"],
    ["10.3", "12.9", "cuda12-sm100"],
    ["11.0", "13.0", "cuda13-ptx"],
    ["12.1", "13.0", "cuda13-sm120"],
    ["15.0", "12.9", "cuda12-ptx"],
  ])("for capability %s and a CUDA %s driver is %s", (capability, driver, flavour) => {
    const path = join(release, flavour, KERNEL_ADDON);
    expect(choosePrebuild(gpu(capability, driver), release)).toEqual({ flavour, path });
  });

  it("is the CPU's without a GPU, whatever is forced", () => {
    vi.stubEnv("NODE_KERNELS_FLAVOUR", "cuda12");
    expect(choosePrebuild(undefined, release).flavour).toBe("cpu");
  });

  it("prefers older machine code to newer PTX, and ignores strange folders", () => {
    const root = platformFolder(["cuda13-ptx", "cuda12-sm80", "cuda99-sm86", "notes"]);
    mkdirSync(join(root, "cuda13-sm86"));
    expect(choosePrebuild(gpu("8.6", "13.0"), root).flavour).toBe("cuda12-sm80");
  });

  it("does not depend on the order of the folders", () => {
    const gpus = fc.record({
      capability: fc.tuple(fc.integer({ min: 5, max: 14 }), fc.nat(9)),
      driver: fc.tuple(fc.integer({ min: 11, max: 14 }), fc.nat(9)),
    });
    const property = fc.property(fc.shuffledSubarray(releasedFlavours()), gpus, (names, device) => {
      expect(bestFlavour(names, device)).toBe(bestFlavour(names.toSorted(), device));
    });
    fc.assert(property, { seed: 1 });
  });

  it.each([
    ["7.0", "12.8", /cuda12-sm75: needs compute capability 7\.5.*\n[^]*capability 7\.5 and driver 525/],
    ["8.6", "11.8", /cuda12-sm86: needs a driver for CUDA 12\.0/],
    ["11.0", "12.4", /cuda12-ptx: needs a driver for CUDA 12\.9/],
  ])("says why nothing fits capability %s with a CUDA %s driver", (capability, driver, reason) => {
    const error = expect.objectContaining({ code: "NO_PREBUILD", message: expect.stringMatching(reason) });
    expect(() => choosePrebuild(gpu(capability, driver), release)).toThrow(error);
  });

  it("says how to get binaries that are missing", () => {
    const root = join(scratch, "absent");
    expect(() => choosePrebuild(undefined, root)).toThrow(/npm run build/);
    expect(() => choosePrebuild(gpu("9.0", "13.0"), root)).toThrow(/npm run build/);
  });

  it("obeys NODE_KERNELS_FLAVOUR, but never picks code that cannot run", () => {
    const forcing = (name: string) => {
      vi.stubEnv("NODE_KERNELS_FLAVOUR", name);
      return choosePrebuild(gpu("9.0", "13.0"), release).flavour;
    };
    expect(forcing("cuda13-ptx")).toBe("cuda13-ptx");
    expect(forcing("cuda12")).toBe("cuda12-sm90");
    expect(() => forcing("cuda13-sm86")).toThrow(
      /needs compute capability 8\.6[^]*Unset NODE_KERNELS_FLAVOUR/,
    );
    expect(() => forcing("cuda1")).toThrow(/not installed/);
  });
});

it("the manifests show each binary that changed, came or went after `npm run prebuild`", () => {
  const root = platformFolder(["cpu", "cuda13-sm90"]);
  writeFileSync(join(root, "core.node"), "core");
  for (const flavour of ["", "cpu", "cuda13-sm90"]) writeManifest(root, "linux-x64", flavour);
  expect(unrecordedFiles(root)).toEqual([]);

  rmSync(join(root, "core.node"));
  writeFileSync(join(root, "cpu", KERNEL_ADDON), "rebuilt");
  writeFileSync(join(root, "cuda13-sm90", "extra.so"), "");
  expect(unrecordedFiles(root).sort()).toEqual(["core.node", `cpu/${KERNEL_ADDON}`, "cuda13-sm90/extra.so"]);
});
