// Kernels on a machine that has no libtorch installed.
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { machine } from "node:os";
import { basename, join } from "node:path";
import { describe, expect, it } from "vitest";
import { hostPlatform } from "../../lib/base/declaration.js";
import { readElf, readExports } from "../../lib/loaders/elf/index.js";
import { librariesReachedBy } from "../../lib/loaders/torch/libtorch/nvidia-libraries.js";
import { needBeyondAddon } from "../../lib/loaders/torch/open-binary.js";
import { ensurePackages, packagesKey } from "../../lib/toolchain/packages.js";
import { describeGpu, hasGpu } from "../support/gpu.js";
import { scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import { buildFixture } from "../support/native.js";
import { evaluate, runNode, runScript, stubDriver } from "../support/process.js";
import {
  buildTorchFixture,
  CLASSIC_VARIANT,
  error,
  filesOf,
  kernelFolder,
  stableVariant,
} from "./helpers.js";

const NO_PYTHON = { PATH: "", VIRTUAL_ENV: "", CONDA_PREFIX: "", NODE_KERNELS_LIBTORCH: "" };
const OFFLINE = { HF_HUB_OFFLINE: "1" };
const [CPU_216, CPU_211, CUDA_211] = ["libtorch-2.16-cpu", "libtorch-2.11-cpu", "libtorch-2.11-cuda"];
const folders = new Map<string, string>();
for (const set of [CPU_216, CPU_211, CUDA_211, "torchvision-0.26"])
  folders.set(set, await ensurePackages(set));

/** The environment of a machine that has fetched these sets and no others. */
async function machineWith(...sets: string[]) {
  const root = join(await scratchFolder(), "toolchain");
  mkdirSync(root);
  for (const set of sets) symlinkSync(folders.get(set), join(root, basename(folders.get(set))));
  return { ...NO_PYTHON, NODE_KERNELS_TOOLCHAIN_DIR: root };
}

const cli = (args: string, env) => runNode(["dist/cli/main.js", ...args.split(" ")], env);
const classic = (minor: number, backend = "cpu") => `torch2${minor}-cxx11-${backend}-${machine()}-linux`;
const load = (folder: string, backend = "cpu") =>
  `nk.getLocalKernel(${JSON.stringify(folder)}, { backend: "${backend}" })`;

const REPO = "kernels-community/classic";
const DOUBLE = `
  const progress = [];
  const { ops } = await nk.getKernel("${REPO}", { backend: "cpu", onProgress: (each) => progress.push(each) });
  const [result] = await ops.scale(nk.Tensor.from([21], { device: "cpu" })).toArray();
  return [result, progress.filter(({ repo }) => repo.startsWith("libtorch"))];`;

describe("a classic kernel from the Hub", () => {
  async function publish() {
    (await useHub()).publish(REPO, filesOf(CLASSIC_VARIANT, await buildTorchFixture("kernel.cc")));
  }

  it("runs from one call with only Node and empty caches, and then offline", async () => {
    const [env] = await Promise.all([machineWith(), publish()]);
    const [result, progress] = await evaluate(DOUBLE, env);
    const { total } = progress[0];
    expect(result).toBe(42);
    expect(total).toBeLessThan(150e6);
    expect([progress[0], progress.at(-1)]).toEqual(
      [0, total].map((loaded) => ({ phase: "download", repo: "libtorch 2.16", loaded, total })),
    );
    expect(readdirSync(env.NODE_KERNELS_TOOLCHAIN_DIR)).toEqual([basename(folders.get(CPU_216))]);
    expect(await evaluate(DOUBLE, { ...env, ...OFFLINE })).toEqual([42, []]);
  });

  it("fetches no libtorch offline, and names a command that provides it", async () => {
    const [ready, bare] = await Promise.all([machineWith(CPU_216), machineWith(), publish()]);
    await evaluate(DOUBLE, ready);
    const { code, message } = await evaluate(`return failure(async () => { ${DOUBLE} });`, {
      ...bare,
      ...OFFLINE,
    });
    expect([code, message]).toEqual(["NOT_CACHED", expect.stringMatching(/needs libtorch 2.16 \(\d+ MB\)/)]);
    expect(readdirSync(bare.NODE_KERNELS_TOOLCHAIN_DIR)).toEqual([]);
    const { stdout } = await cli(`${/`node-kernels (.*)`/.exec(message)[1]} --json`, ready);
    expect(JSON.parse(stdout).map(({ directory }) => basename(directory))).toEqual([
      basename(folders.get(CPU_216)),
    ]);
  });

  it("has its libtorch fetched by `download`, unless the machine has one installed", async () => {
    const [bare] = await Promise.all([machineWith(), publish()]);
    const env = { ...bare, PIP_NO_INDEX: "1" };
    expect((await cli(`download ${REPO} --backend cpu`, env)).stderr).toMatch(/Could not fetch torch==2.16/);
    expect(await cli(`download ${REPO} --backend cpu --libtorch 2.16`, env)).toMatchObject({ code: 0 });
  });
});

it("`doctor` lists the parts that are there, and `install` the versions that exist", async () => {
  const env = await machineWith(CPU_216, CPU_211, CUDA_211);
  expect((await cli("doctor", env)).stdout).toMatch(
    /libtorch +2.16 fetched \(cpu\), 2.11 fetched \(cpu, cuda\)/,
  );
  const { code, stderr } = await cli("install libtorch@2.13 --cuda 12 --cpu x86_64", env);
  expect([code, stderr]).toEqual([2, expect.stringContaining("linux-x64 and CUDA 12 are: 2.10, 2.9.")]);
});

describe("kernels in one process", () => {
  /** The stable interface is the same in every libtorch, so one binary can play a classic build for any. */
  async function builtFor(fixture: string, ...minors: number[]) {
    const library = await buildFixture(`test/torch/fixtures/${fixture}`, {
      flags: [`-L${folders.get(CPU_211)}/torch/lib`, "-ltorch_cpu"],
    });
    return scratchFolder(Object.assign({}, ...minors.map((minor) => filesOf(classic(minor), library))));
  }

  it("agree on the libtorch of the first", async () => {
    const [first, second, third] = [
      await builtFor("beyond.cc", 11),
      await builtFor("gaps.cc", 11, 16),
      await builtFor("gaps.cc", 16),
    ];
    const script = `
      const first = await ${load(first)};
      const [second, third] = await Promise.all([${load(second)}, failure(() => ${load(third)})]);
      return [first.variant, second.variant, third];`;
    expect(await evaluate(script, { ...(await machineWith(CPU_216, CPU_211)), ...OFFLINE })).toEqual([
      classic(11),
      classic(11),
      error("NO_VARIANT", /has chosen 2.11.*NODE_KERNELS_LIBTORCH=2.16/),
    ]);
  });

  it("take a libtorch that is already here, or the one that is asked for", async () => {
    const script = `return (await ${load(await builtFor("beyond.cc", 11, 16))}).variant;`;
    expect(await evaluate(script, { ...(await machineWith(CPU_211)), ...OFFLINE })).toBe(classic(11));
    const both = { ...(await machineWith(CPU_216, CPU_211)), ...OFFLINE };
    expect(await evaluate(script, both)).toBe(classic(16));
    expect(await evaluate(script, { ...both, NODE_KERNELS_LIBTORCH: "2.11" })).toBe(classic(11));
  });
});

describe("a stable kernel that needs more than the addon supplies", () => {
  async function run(env) {
    const library = await buildFixture("test/torch/fixtures/beyond.cc", {
      flags: [`-L${folders.get(CPU_211)}/torch/lib`, "-ltorch_cpu"],
    });
    const script = `
      const { ops } = await ${load(await kernelFolder(stableVariant(), library))};
      return [ops.answer(), (await failure(ops.ask_libtorch))?.code];`;
    const { stdout, stderr } = await runScript(script, { ...env, ...OFFLINE });
    return [...JSON.parse(stdout), stderr];
  }

  it("runs on libtorch", async () => {
    expect(await run(await machineWith(CPU_216))).toEqual([42, null, ""]);
  });

  it("is recognised by the ATen ops that it names", async () => {
    const root = join(await ensurePackages("torchvision-torchaudio"), "torchvision");
    const needs = ["_C_stable.so", "image_stable.so"]
      .map((name) => join(root, name))
      .map((path) => needBeyondAddon(path, readElf(path)));
    expect(needs).toEqual([undefined, "aten::from_file"]);
  });

  it("keeps its other ops where libtorch cannot be had, or is not wanted", async () => {
    const warning = expect.stringMatching(
      /aoti_torch_grad_mode_is_enabled will fail.*node-kernels install libtorch@2.16/,
    );
    expect(await run(await machineWith())).toEqual([42, "KERNEL_FAILED", warning]);
    expect(await run({ ...(await machineWith(CPU_216)), NODE_KERNELS_LIBTORCH: "none" })).toEqual([
      42,
      "KERNEL_FAILED",
      "",
    ]);
  });
});

const CUBLAS = "libcublas.so.13";
const buildCublas = () =>
  buildFixture("test/torch/fixtures/cublas.c", { name: CUBLAS, flags: [`-Wl,-soname,${CUBLAS}`] });

// A machine with a GPU may have the real cuBLAS, which would come first.
it.skipIf(hasGpu)("a tvm-ffi kernel that links to cuBLAS gets the fetched one", async () => {
  const cublas = await buildCublas();
  const library = await buildFixture("test/torch/fixtures/uses-cublas.c", { flags: [cublas] });
  const folder = await kernelFolder(`tvm-ffi01-cu130-${machine()}-linux`, library);
  const env = { ...(await machineWith()), ...OFFLINE, ...(await stubDriver()) };
  const script = `return (await ${load(folder, "cuda")}).ops.blas();`;
  expect((await runScript(script, env)).stderr).toMatch(
    /node-kernels install cublas --cuda 13[^]*NOT_CACHED/,
  );
  cpSync(cublas, join(env.NODE_KERNELS_TOOLCHAIN_DIR, packagesKey("cublas13", hostPlatform), "lib", CUBLAS));
  expect(await evaluate(script, env)).toBe(7);
});

it("an import from cuBLAS fails with the remedy until a later kernel brings that library", async () => {
  const cublas = await buildCublas();
  const kernel = await kernelFolder(stableVariant(), await buildFixture("test/torch/fixtures/gaps.cc"));
  const script = `
    const { ops } = await ${load(kernel)};
    const before = await failure(ops.blas);
    (await import("./dist/runtime/native/binding.js")).native().forwardToLibrary(${JSON.stringify(cublas)});
    return [before, ops.blas()];`;
  expect(await evaluate(script, { NODE_KERNELS_LIBTORCH: "none" })).toEqual([
    error("KERNEL_FAILED", /node-kernels install cublas/),
    7,
  ]);
});

it.skipIf(hasGpu)(
  "a stable kernel gets one cuBLAS handle, on the current stream, with no libtorch",
  async () => {
    const library = await buildFixture("test/torch/fixtures/blas-handle.cc");
    const folder = await kernelFolder(`torch-stable-abi210-cu130-${machine()}-linux`, library);
    const env = { ...(await machineWith(CPU_216)), ...OFFLINE, ...(await stubDriver()) };
    const opened = `const { ops } = await ${load(folder, "cuda")};`;
    expect(await evaluate(`${opened} return failure(ops.handle);`, env)).toEqual(
      error("KERNEL_FAILED", /cuBLAS handle.*node-kernels install cublas/),
    );

    cpSync(
      await buildCublas(),
      join(env.NODE_KERNELS_TOOLCHAIN_DIR, packagesKey("cublas13", hostPlatform), "lib", CUBLAS),
    );
    const script = `${opened}
    const look = () => [ops.handle(), ops.handle_stream(), ops.current_stream()];
    return [look(), new nk.Stream().run(look)];`;
    const [first, second] = await evaluate(script, env);
    expect([first, second]).toEqual([
      [1, first[2], first[2]],
      [1, second[2], second[2]],
    ]);
    expect(second[2]).not.toBe(first[2]);
  },
);

// torchvision 0.26 is a classic CUDA build for torch 2.11, made by PyTorch's own release process.
const vision = join(folders.get("torchvision-0.26"), "torchvision/_C.so");
const visionFolder = () =>
  scratchFolder(variantFiles(classic(11, "cu130"), { binary: readFileSync(vision) }));

it("torchvision's CUDA library loads with every import resolved, without NVIDIA's maths libraries", async () => {
  const folder = await visionFolder();
  const script = `
    const { ops } = await ${load(folder, "cuda")};
    const [boxes, scores] = [[[0, 0, 10, 10], [1, 1, 11, 11]], [0.5, 0.6]].map((values) => nk.Tensor.from(values, { device: "cpu" }));
    const maps = (await import("node:fs")).readFileSync("/proc/self/maps", "utf8");
    return [[...(await ops.nms(boxes, scores, 0.5).toArray())].map(Number), [...new Set(maps.match(/ \\/(?!memfd).*\\.so[.\\d]*$/gm))]];`;
  const env = { ...(await machineWith(CPU_211, CUDA_211)), ...OFFLINE, ...(await stubDriver()) };
  const [kept, mapped] = await evaluate(script, env);
  expect(kept).toEqual([1]);
  const defined = new Set(mapped.flatMap((path) => readExports(path.trim())));
  expect(readElf(vision).imports.filter(({ name, weak }) => !weak && !defined.has(name))).toEqual([]);
  // Its deformable convolution multiplies matrices through ATen.
  expect(librariesReachedBy(folder).map(({ name }) => name)).toEqual(["cublas"]);
});

// The stub driver is not enough for libtorch's CUDA runtime.
it("libtorch 2.11's reason reaches the caller when it cannot even take the arguments", async () => {
  const script = `
    const { ops } = await ${load(await visionFolder(), "cuda")};
    return failure(() => ops.nms(nk.Tensor.empty([2, 4]), nk.Tensor.empty([2]), 0.5));`;
  const env = { ...(await machineWith(CPU_211, CUDA_211)), ...OFFLINE, ...(await stubDriver()) };
  const { stdout, stderr } = await runScript(script, env);
  expect(JSON.parse(stdout)).toEqual(error("KERNEL_FAILED", /cudaGetDeviceCount.*CUDA driver$/));
  expect(stderr).not.toMatch(/aoti_torch/);
});

describeGpu("torchvision's CUDA library on a fetched libtorch", () => {
  it("runs its own kernels, and a matrix product in cuBLAS", { timeout: 600_000 }, async () => {
    const script = `
      const { ops } = await ${load(await visionFolder(), "cuda")};
      const counting = (...shape) => nk.Tensor.from(Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i), { shape });
      const [offsets, mask] = [nk.Tensor.zeros([1, 8, 2, 2]), nk.Tensor.zeros([1, 1])];
      const result = ops.deform_conv2d(counting(1, 1, 3, 3), counting(1, 1, 2, 2), offsets, mask, nk.Tensor.from([100]), 1, 1, 0, 0, 1, 1, 1, 1, false);
      return [result.device, ...(await result.toArray())];`;
    expect(await evaluate(script, NO_PYTHON)).toEqual(["cuda:0", 119, 125, 137, 143]);
  });
});
