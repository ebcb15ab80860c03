// libtorch exports the libstdc++ functions that are newer than GCC 8, and kernels import them from it.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { readElf, readExports } from "../../lib/loaders/elf/index.js";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { buildFixture, hasMicromamba } from "../support/native.js";
import { evaluate } from "../support/process.js";
import { kernelFolder, stableVariant, torchFolder } from "./helpers.js";
import { evaluateOnOldestSystem, runsOnOldestSystem } from "./oldest-system.js";

describe.runIf(hasMicromamba)("a kernel that imports newer libstdc++ functions", () => {
  let compiler, library;
  beforeAll(async () => {
    compiler = await ensurePortableCompiler();
    const flags = ["-nostdlib++", compiler.oldestLibstdcxx];
    library = await buildFixture("test/torch/fixtures/newer-cxx.cc", { compiler: compiler.cxx, flags });
  });

  it.for([
    ["this system", evaluate, true],
    ["the oldest supported system", evaluateOnOldestSystem, runsOnOldestSystem],
  ] as const)("runs on %s", async ([, run, possible], { skip }) => {
    skip(!possible, "only release binaries run there");
    const unversioned = readElf(library).imports.filter(({ version }) => !version);
    expect(unversioned.map(({ name }) => name).join()).toMatch(/_M_replace_cold/);
    const folder = await kernelFolder(stableVariant(), library);
    const script = `
      const { ops } = await nk.getLocalKernel(${JSON.stringify(folder)}, { backend: "cpu" });
      return Object.fromEntries(Object.entries(ops).map(([name, op]) => [name, op()]));`;
    expect(await run(script)).toEqual({ strings: 1, streams: 1, files: 1, exceptions: 1 });
  });

  it.runIf(runsOnOldestSystem)("finds every such function that libtorch exports", () => {
    const newest = execFileSync(compiler.cxx, ["-print-file-name=libstdc++.so"], { encoding: "utf8" }).trim();
    const [standard, oldest, supplied] = [
      newest,
      compiler.oldestLibstdcxx,
      join(prebuildRoot(), "libcxx_support.so"),
    ].map((path) => new Set(readExports(path)));
    const newer = ["libc10.so", "libtorch_cpu.so", "libtorch_cuda.so"]
      .flatMap((name) => readExports(join(torchFolder, "lib", name)))
      .filter((name) => standard.has(name) && !oldest.has(name));
    expect(newer.length).toBeGreaterThan(200);
    expect(newer.filter((name) => !supplied.has(name))).toEqual([]);
  });
});

it("the addon taps the process's std::cerr, where libtorch before 2.13 explains its failures", () => {
  const { imports } = readElf(join(prebuildRoot(), "node-kernels.node"));
  expect(imports.map(({ name }) => name)).toContain("_ZSt4cerr");
});
