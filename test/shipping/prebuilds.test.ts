import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeEach, describe, expect, it, vi } from "vitest";
import { bestFlavour, parseFlavour, releasedFlavours } from "../../lib/runtime/native/flavours.js";
import type { Gpu } from "../../lib/runtime/native/gpu-code.js";
import { chooseFlavour } from "../../lib/runtime/native/prebuilds.js";
import { unrecordedFiles, writeManifest } from "../../scripts/release/manifest.js";

const scratch = mkdtempSync(join(tmpdir(), "prebuilds-"));
afterAll(() => rmSync(scratch, { recursive: true }));
beforeEach(() => void vi.stubEnv("NODE_KERNELS_FLAVOUR", ""));

function folderOf(packs: string[]): string {
  const root = mkdtempSync(join(scratch, "device-"));
  for (const pack of new Set(packs)) mkdirSync(join(root, pack));
  return root;
}

const version = (text: string) => text.split(".").map(Number) as [number, number];
const gpu = (capability: string, driver: string): Gpu => ({
  capability: version(capability),
  driver: version(driver),
});
const release = folderOf(releasedFlavours().map((name) => parseFlavour(name)!.pack));

describe("the choice of a flavour", () => {
  it.each([
    ["7.5", "12.0", "cuda12-sm75"],
    ["8.0", "13.0", "cuda13-sm80"],
    ["8.7", "12.6", "cuda12-sm87"],
    ["8.8", "13.0", "cuda13-sm86"],
    ["8.9", "14.1", "cuda13-sm89"],
    ["9.0", "12.4", "cuda12-sm90"],
    ["9.0", "13.0", "cuda13-sm90"],
    ["9.1", "13.0", "cuda13-ptx"],
    ["10.1", "12.9", "cuda12-ptx"],
    ["10.3", "12.9", "cuda12-sm100"],
    ["11.0", "13.0", "cuda13-ptx"],
    ["12.1", "13.0", "cuda13-sm120"],
    ["15.0", "12.9", "cuda12-ptx"],
  ])("for capability %s and a CUDA %s driver is %s", (capability, driver, flavour) => {
    expect(chooseFlavour(gpu(capability, driver), release).name).toBe(flavour);
  });

  it("never gives a Jetson desktop machine code", () => {
    const root = folderOf(["cuda12-sm80", "cuda12-sm86", "cuda12-ptx"]);
    expect(chooseFlavour(gpu("8.7", "12.9"), root).name).toBe("cuda12-ptx");
    expect(() => chooseFlavour(gpu("8.7", "12.6"), root)).toThrow(
      /a Jetson cannot run[^]*cuda12-sm87 is missing/,
    );
  });

  it("prefers older machine code to newer PTX, and ignores strange folders", () => {
    const root = folderOf(["cuda13-ptx", "cuda12-sm80", "cuda99-sm86", "notes"]);
    expect(chooseFlavour(gpu("8.6", "13.0"), root).name).toBe("cuda12-sm80");
  });

  it("does not depend on the order of the folders", () => {
    const gpus = fc.record({
      capability: fc.tuple(fc.integer({ min: 5, max: 14 }), fc.nat(9)),
      driver: fc.tuple(fc.integer({ min: 11, max: 14 }), fc.nat(9)),
    });
    const property = fc.property(fc.shuffledSubarray(releasedFlavours()), gpus, (names, device) => {
      expect(bestFlavour(names, device)).toEqual(bestFlavour(names.toSorted(), device));
    });
    fc.assert(property, { seed: 1 });
  });

  it.each([
    ["7.0", "12.8", /cuda12-sm75: needs compute capability 7\.5.*\n[^]*capability 7\.5 and driver 525/],
    ["8.6", "11.8", /cuda12-sm86: needs a driver for CUDA 12\.0/],
    ["11.0", "12.4", /cuda12-ptx: needs a driver for CUDA 12\.9/],
  ])("says why nothing fits capability %s with a CUDA %s driver", (capability, driver, reason) => {
    const error = expect.objectContaining({ code: "NO_PREBUILD", message: expect.stringMatching(reason) });
    expect(() => chooseFlavour(gpu(capability, driver), release)).toThrow(error);
  });

  it("says how to get binaries that are missing", () => {
    const root = join(scratch, "absent");
    expect(() => chooseFlavour(gpu("9.0", "13.0"), root)).toThrow(
      /absent.cuda13-sm90 is missing.*npm run build/,
    );
  });

  it("obeys NODE_KERNELS_FLAVOUR, but never picks code that cannot run", () => {
    const forcing = (name: string) => {
      vi.stubEnv("NODE_KERNELS_FLAVOUR", name);
      return chooseFlavour(gpu("9.0", "13.0"), release).name;
    };
    expect(forcing("cuda13-ptx")).toBe("cuda13-ptx");
    expect(forcing("cuda12")).toBe("cuda12-sm90");
    expect(() => forcing("cuda13-sm86")).toThrow(
      /needs compute capability 8\.6[^]*Unset NODE_KERNELS_FLAVOUR/,
    );
    expect(() => forcing("cuda1")).toThrow(/not installed/);
  });
});

it("a manifest shows each binary that changed, came or went after `npm run prebuild`", () => {
  const root = folderOf(["licenses"]);
  for (const file of ["core.node", "licenses/a", "kept.so"]) writeFileSync(join(root, file), file);
  writeManifest(root);
  expect(unrecordedFiles(root)).toEqual([]);

  rmSync(join(root, "core.node"));
  writeFileSync(join(root, "licenses/a"), "rebuilt");
  writeFileSync(join(root, "extra.so"), "");
  expect(unrecordedFiles(root).sort()).toEqual(["core.node", "extra.so", "licenses/a"]);
});
