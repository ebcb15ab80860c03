import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decideVariants } from "../../lib/hub/variants/choose.js";
import {
  computeDigest,
  formatVariantName,
  type Host,
  parseMetadata,
  parseVariantName,
} from "../../lib/hub/variants/index.js";
import { CPU_HOST, CPU_VARIANT, CUDA_VARIANT, H100_HOST, variantFiles } from "../support/hub/fixtures.js";
import { scratchFolder } from "../support/hub/index.js";

const seeded = { seed: 20270102 };
const linux = (...prefixes: string[]) => prefixes.map((prefix) => `${prefix}-x86_64-linux`);
const metadataText = (name: string, options = {}) =>
  variantFiles(name, options)[`build/${name}/metadata.json`] as string;

function decide(names: string[], host: Host, archs?: string[]) {
  const metadata = async (name: string) => parseMetadata(Buffer.from(metadataText(name, { archs })), name);
  return decideVariants({ names, metadata }, host);
}

describe("names", () => {
  test.each([
    [
      "torch210-cxx11-cu126-x86_64-linux",
      { abi: "torch", abiVersion: [2, 10], cxx11Abi: true, backendVersion: [12, 6] },
    ],
    ["torch-stable-abi29-cu130-aarch64-linux", { abi: "torch-stable", abiVersion: [2, 9], cpu: "aarch64" }],
    ["torch29-metal-aarch64-darwin", { backend: "metal", os: "darwin" }],
    ["torch28-cxx11-xpu20251-x86_64-linux", { backend: "xpu", backendVersion: [2025, 1] }],
    [
      "tvm-ffi-0.1-cuda-13.0-cpython-3.9-abi3-x86_64-linux",
      { abi: "tvm-ffi", backend: "cuda", backendVersion: [13, 0] },
    ],
    [
      "torch-stable-abi-2.11-cpu-cpython-3.15-abi3t-x86_64-linux",
      { abi: "torch-stable", abiVersion: [2, 11] },
    ],
    ["torch-universal", { abi: "python", backend: "universal" }],
  ])("%s", (name, parts) => expect(parseVariantName(name)).toMatchObject({ name, ...parts }));

  test.each([
    "",
    "..",
    ...linux("node-cu130", "torch29-cu", "torch29-cuda", "tvm-ffi01-cxx11-cpu"),
    `${CPU_VARIANT}\n`,
  ])("%j is none", (name) => expect(parseVariantName(name)).toBeUndefined());

  test("a formatted name parses to its parts", () => {
    const parts = fc.record({
      abi: fc.constantFrom("tvm-ffi", "torch-stable", "torch"),
      abiVersion: fc.tuple(fc.nat(9), fc.nat(30)),
      backend: fc.constantFrom("cuda", "rocm"),
      backendVersion: fc.tuple(fc.nat(20), fc.nat(9)),
      cpu: fc.constantFrom("x86_64", "aarch64"),
      os: fc.constantFrom("linux", "windows"),
    });
    fc.assert(
      fc.property(
        parts,
        (variant) => void expect(parseVariantName(formatVariantName(variant))).toMatchObject({ ...variant }),
      ),
      seeded,
    );
  });
});

describe("choice", () => {
  const host: Host = {
    ...CPU_HOST,
    cuda: { driver: [12, 6], capability: [9, 0] },
    libtorch: { version: [2, 9], cuda: [12, 6], cxx11Abi: true },
  };

  test("an installed libtorch comes before a pinned one, and those come in the machine's order", async () => {
    const pinnedLibtorches = [
      [2, 12],
      [2, 16],
      [2, 13],
      [2, 10],
    ] as const;
    const best = linux(
      "torch29-cu126",
      "torch212-cu130",
      "torch213-cu130",
      "torch210-cu128",
      "torch216-cu132",
    );
    const refused = linux("torch211-cu130", "torch212-cu128", "torch213-cu132");
    const accepted = async (driver) =>
      (await decide([...refused, ...best], { ...host, pinnedLibtorches, cuda: { ...host.cuda, driver } }))
        .filter((decision) => decision.accepted)
        .map(({ name }) => name);
    expect(await accepted([13, 0])).toEqual(best);
    expect(await accepted([12, 8])).toEqual([best[0], best[3]]);
  });

  test("the order of preference does not depend on the order of the listing", async () => {
    const best = linux(
      ...["tvm-ffi01-cu126", "tvm-ffi01-cu118", "tvm-ffi01-cu128", "tvm-ffi01-cu129"],
      ...[
        "torch-stable-abi210-cu124",
        "torch-stable-abi29-cu126",
        "torch29-cu126",
        "torch29-cxx11-cu126",
        "torch29-cu124",
      ],
    );
    const shuffled = fc.shuffledSubarray([...best, "torch-cuda"], { minLength: best.length + 1 });
    const check = async (names: string[]) =>
      void expect((await decide(names, host)).map(({ name }) => name)).toEqual([...best, "torch-cuda"]);
    await fc.assert(fc.asyncProperty(shuffled, check), { ...seeded, numRuns: 20 });
  });

  test.each([
    ["tvm-ffi01-cu130-x86_64-linux", /driver for CUDA 13, but this one supports 12\.6/],
    ["tvm-ffi02-cu126-x86_64-linux", /tvm-ffi 0\.2/],
    ["tvm-ffi01-cu126-aarch64-linux", /aarch64-linux, not x86_64-linux/],
    ["tvm-ffi01-rocm64-x86_64-linux", /rocm back end/],
    ["tvm-ffi01-cpu-x86_64-linux", /backend: "cpu"/],
    ["torch-stable-abi214-cu126-x86_64-linux", /2\.14.*up to 2\.13/],
    [
      "torch210-cu126-x86_64-linux",
      /install libtorch 2\.10 for CUDA 12\.6.*found: 2\.9.*"torch==2\.10\.\*".*whl\/cu126$/,
    ],
    ["torch29-cu128-x86_64-linux", /2\.9 for CUDA 12\.8/],
    ["torch29-cxx98-cu126-x86_64-linux", /pre-C\+\+11/],
    ["torch-cuda", /only Python.*`node-kernels export`/],
    ["webgpu", /not a kind of variant/],
  ])("%s is refused with its reason", async (name, reason) => {
    expect(await decide([name], host)).toEqual([
      { name, accepted: false, reason: expect.stringMatching(reason) },
    ]);
  });

  test.each<[string[], number, number, boolean]>([
    [["8.0"], 8, 6, true],
    [["8.6"], 8, 0, false],
    [["8.0", "8.9"], 9, 0, false],
    [["9.0a"], 9, 0, true],
    [["10.0a"], 10, 3, false],
    [["10.0f"], 10, 3, true],
    [["10.0f+PTX"], 12, 0, false],
    [["9.0a+PTX"], 10, 0, false],
    [["9.0+PTX"], 12, 0, true],
    [["9.0+PTX"], 8, 9, false],
    [[], 7, 5, true],
  ])("archs %j on %i.%i: %s", async (archs, major, minor, accepted) => {
    const gpu: Host = { ...H100_HOST, cuda: { driver: [13, 0], capability: [major, minor] } };
    expect(await decide([CUDA_VARIANT], gpu, archs)).toMatchObject([{ accepted }]);
  });

  test("PTX from a CUDA newer than the driver is refused", async () => {
    const [decision] = await decide(linux("tvm-ffi01-cu128"), host, ["8.0+PTX"]);
    expect(decision!.reason).toMatch(/only PTX.*update the driver/);
  });
});

describe("metadata", () => {
  test("a BOM, CRLF and null for an absent key change nothing", () => {
    const clean = JSON.parse(metadataText(CPU_VARIANT));
    const saved = `\uFEFF${JSON.stringify({ ...clean, upstream: null }, null, 2).replaceAll("\n", "\r\n")}`;
    expect(parseMetadata(Buffer.from(saved), "m")).toEqual(clean);
  });

  test("any value under any key is either accepted or an INVALID_FILE that names the key", () => {
    const key = fc.constantFrom("name", "id", "version", "backend", "digest", "provenance", "kernel-depends");
    const check = (name: string, value: unknown) => {
      let outcome;
      try {
        outcome = parseMetadata(Buffer.from(metadataText(CPU_VARIANT, { metadata: { [name]: value } })), "m");
      } catch (error) {
        return void expect(error).toMatchObject({
          code: "INVALID_FILE",
          message: expect.stringContaining(`"${name}`),
        });
      }
      expect(outcome).toMatchObject({ id: expect.any(String), backend: { type: expect.any(String) } });
    };
    fc.assert(fc.property(key, fc.jsonValue(), check), seeded);
  });

  test("a digest is padded base64, and leaves out only the top metadata and bytecode", async () => {
    const paths = ["metadata.json", "metadata.json.sigstore", "a.pyc", "__pycache__/b", "sub/metadata.json"];
    const folder = await scratchFolder(Object.fromEntries(paths.map((path) => [path, "abc"])));
    expect(await computeDigest(folder)).toEqual({
      algorithm: "sha256",
      files: { "sub/metadata.json": "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=" },
    });
  });
});
