// Binaries that need libraries or functions beyond the ones that the addon supplies.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { getLocalKernel } from "node-kernels";
import { describe, expect, it } from "vitest";
import { scratchFolder, variantFiles } from "../support/hub/index.js";
import { buildFixture } from "../support/native.js";
import { evaluate, stubDriver } from "../support/process.js";
import { CLASSIC_VARIANT, error, loadFixture, stableVariant, torchFolder } from "./helpers.js";
import { evaluateOnOldestSystem, runsOnOldestSystem } from "./oldest-system.js";

/** Its symbol has a version, as those of NVIDIA's libraries do. */
const buildHelper = (...flags: string[]) =>
  buildFixture("test/torch/fixtures/helper.cc", {
    name: "libhelper.so",
    flags: ["-Wl,-soname,libhelper.so,--default-symver", ...flags],
  });

const LIBTORCH_PYTHON = [`-L${torchFolder}/lib`, "-Wl,--no-as-needed", "-ltorch_python"];

async function gapsFolder({ variant = stableVariant(), flags = [] as string[], files = {} } = {}) {
  // Without the default libraries, it asks for no symbol version of this machine's glibc or libstdc++.
  const library = await buildFixture("test/torch/fixtures/gaps.cc", {
    flags: ["-nodefaultlibs", "-Wl,-z,now", await buildHelper(), ...flags],
  });
  return scratchFolder(variantFiles(variant, { binary: readFileSync(library), files }));
}

/** Libraries stay loaded for good, so each case gets a process of its own. */
const withOps = (folder: string, body: string, backend = "cpu", libtorch = "none") => `
  const options = { backend: "${backend}", libtorch: ${JSON.stringify(libtorch)} };
  const { ops } = await nk.getLocalKernel(${JSON.stringify(folder)}, options);
  ${body}`;

describe.for([
  ["this system", evaluate, true],
  ["the oldest supported system", evaluateOnOldestSystem, runsOnOldestSystem],
] as const)("on %s", ([, run, possible]) => {
  it.runIf(possible)("a missing import fails only the op that reaches it, by name", async () => {
    const body = `
      const { stable, classic, blas, unknown, helper } = ops;
      const failures = await Promise.all([stable, classic, blas, unknown, helper].map(failure));
      return [...failures, ops.scopes_unwound()];`;
    expect(await run(withOps(await gapsFolder({ flags: LIBTORCH_PYTHON }), body))).toEqual([
      error("KERNEL_FAILED", /called torch_function_of_the_future, which only libtorch has/),
      error("KERNEL_FAILED", /called _ZN3c108internalEv, which only libtorch has/),
      error("KERNEL_FAILED", /called cublasGemmEx, which is part of cuBLAS/),
      error("KERNEL_FAILED", /called nowhere, which is missing/),
      error("KERNEL_FAILED", /called helper_answer, .* needs libhelper.so, which the loader did not find/),
      4,
    ]);
  });

  it.runIf(possible).each([
    ["RUNPATH", "-Wl,--enable-new-dtags,-rpath,/nowhere:$ORIGIN/libs"],
    ["RPATH", "-Wl,--disable-new-dtags,-rpath,${ORIGIN}/libs"],
  ])("$ORIGIN in a %s is the variant's folder", async (_, flag) => {
    const files = { "libs/libhelper.so": readFileSync(await buildHelper()) };
    expect(await run(withOps(await gapsFolder({ flags: [flag], files }), "return ops.helper();"))).toBe(42);
  });
});

it("a missing import that is reached where nothing may throw does not end the process", async () => {
  expect(await evaluate(withOps(await gapsFolder(), "return failure(ops.in_noexcept);"))).toEqual(
    error("KERNEL_FAILED", /called nowhere/),
  );
});

it("a classic kernel loads without libtorch_python, and names a missing import too", async () => {
  const flags = [...LIBTORCH_PYTHON, "-ltorch_cpu"];
  const body = "return [await failure(ops.unknown), ops.scopes_unwound(), ops.selected()];";
  const folder = await gapsFolder({ variant: CLASSIC_VARIANT, flags });
  expect(await evaluate(withOps(folder, body, "cpu", torchFolder))).toEqual([
    error("KERNEL_FAILED", /called nowhere/),
    1,
    1,
  ]);
});

it("a binary may link to another torch binary of its variant", async () => {
  const files = { "libhelper.so": readFileSync(await buildHelper("-DUSES_TORCH")) };
  expect(await evaluate(withOps(await gapsFolder({ files }), "return ops.helper();"))).toBe(42);
});

it("BackendSelect comes before a device's own implementation, as in torch", async () => {
  const body = "return ops.selected();";
  expect(await evaluate(withOps(await gapsFolder(), body))).toBe(1);
  const cuda = await gapsFolder({ variant: stableVariant(10, "cu130") });
  expect(await evaluate(withOps(cuda, body, "cuda"), await stubDriver())).toBe(1);
});

describe("a binary that cannot be used", () => {
  it("is explained when it leaves its schemas to Python", async () => {
    await expect(loadFixture(stableVariant(), await buildHelper("-DUSES_TORCH"))).rejects.toEqual(
      error("LOAD_FAILED", /implement bare::undeclared, but declare no schema/),
    );
  });

  it("is explained when $ORIGIN has a colon in it, which would split the search path", async () => {
    const library = await buildHelper("-DUSES_TORCH", "-Wl,-rpath,$ORIGIN");
    const files = Object.entries(variantFiles(stableVariant(), { binary: readFileSync(library) }));
    const folder = await scratchFolder(
      Object.fromEntries(files.map(([path, bytes]) => [`a:b/${path}`, bytes])),
    );
    await expect(getLocalKernel(join(folder, "a:b"), { backend: "cpu" })).rejects.toEqual(
      error("LOAD_FAILED", /has a colon in it/),
    );
  });
});
