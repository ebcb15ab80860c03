import { readFileSync } from "node:fs";
import { machine } from "node:os";
import { join } from "node:path";
import { getKernel, getLocalKernel } from "node-kernels";
import { describe, expect, it, vi } from "vitest";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import { evaluate, stubDriver } from "../support/process.js";
import {
  buildTorchFixture,
  CLASSIC_VARIANT,
  cpu,
  error,
  filesOf,
  kernelFolder,
  loadFixture,
  stableVariant,
  torchFolder,
  valuesOf,
} from "./helpers.js";

const stableFolder = async () => kernelFolder(stableVariant(), await buildTorchFixture("kernel.cc", 10));
const classicFolder = async () => kernelFolder(CLASSIC_VARIANT, await buildTorchFixture("kernel.cc"));
const WITH_LIBTORCH = { NODE_KERNELS_LIBTORCH: torchFolder };

const PRELUDE = `
  const { readFileSync } = await import("node:fs");
  const load = (folder) => nk.getLocalKernel(folder, { backend: "cpu" });
  const double = async ({ ops }) => (await ops.scale(nk.Tensor.from([21], { device: "cpu" })).toArray())[0];
  const mapped = () => [...new Set(readFileSync("/proc/self/maps", "utf8").match(/lib(torch|c10|python)\\w*/g))].sort();`;

describe("one process", () => {
  it("runs a stable kernel with no libtorch, then a classic one with no Python, then both", async () => {
    const script = `${PRELUDE}
      const stable = await load(${JSON.stringify(await stableFolder())});
      const alone = [await double(stable), mapped()];
      const classic = await load(${JSON.stringify(await classicFolder())});
      return [alone, [await double(classic), await double(stable), mapped()]];`;
    expect(await evaluate(script, WITH_LIBTORCH)).toEqual([
      [42, []],
      [42, 42, ["libc10", "libtorch_cpu"]],
    ]);
  });

  it("runs a stable kernel on the addon even when libtorch came first, and is global", async () => {
    const script = `${PRELUDE}
      const classic = await load(${JSON.stringify(await classicFolder())});
      const { RTLD_NOW, RTLD_GLOBAL } = (await import("node:os")).constants.dlopen;
      await failure(() => process.dlopen({}, ${JSON.stringify(join(torchFolder, "lib/libtorch_cpu.so"))}, RTLD_NOW | RTLD_GLOBAL));
      const stable = await load(${JSON.stringify(await stableFolder())});
      const x = nk.Tensor.from([1], { device: "cpu" });
      return [await double(classic), await double(stable), (await failure(() => stable.ops.allocate(x, 2 ** 48))).code];`;
    expect(await evaluate(script, WITH_LIBTORCH)).toEqual([42, 42, "OUT_OF_MEMORY"]);
  });

  it("shares kernels among workers that come and go", async () => {
    const worker = `(async () => {
      const nk = await import("node-kernels"); ${PRELUDE}
      const { parentPort, workerData } = await import("node:worker_threads");
      let total = 0;
      for (const kernel of await Promise.all(workerData.map(load))) for (let i = 0; i < 500; i++) total += await double(kernel);
      parentPort.postMessage(total);
    })()`;
    const script = `
      const { Worker } = await import("node:worker_threads");
      const { once } = await import("node:events");
      const workerData = ${JSON.stringify([await stableFolder(), await classicFolder()])};
      const work = async () => {
        const thread = new Worker(${JSON.stringify(worker)}, { eval: true, workerData, execArgv: [] });
        return (await Promise.all([once(thread, "message"), once(thread, "exit")]))[0][0];
      };
      return [...(await Promise.all([work(), work()])), await work()];`;
    expect(await evaluate(script, WITH_LIBTORCH)).toEqual([42_000, 42_000, 42_000]);
  });

  it.each([
    ["stable", stableFolder, 0, /called exit\(7\)/],
    ["stable", stableFolder, 1, /called abort\(\)/],
    ["stable", stableFolder, 2, /called into Python/],
    ["stable", stableFolder, 3, /failed the assertion `how != 3`/],
    ["classic", classicFolder, 0, /called exit\(7\)/],
  ])("outlives a %s kernel that tries to end it (%#)", async (_, folder, how, message) => {
    const script = `${PRELUDE}
      const kernel = await load(${JSON.stringify(await folder())});
      return [await failure(() => kernel.ops.finish(${how})), await failure(() => double(kernel))];`;
    expect(await evaluate(script, WITH_LIBTORCH)).toEqual([
      error("KERNEL_FAILED", message),
      error("KERNEL_FAILED", /cannot run again/),
    ]);
  });

  it("refuses a second copy of a classic kernel, which libtorch would die of", async () => {
    const script = `${PRELUDE}
      const first = await load(${JSON.stringify(await classicFolder())});
      return [await failure(() => load(${JSON.stringify(await classicFolder())})), await double(first)];`;
    expect(await evaluate(script, WITH_LIBTORCH)).toEqual([
      error("LOAD_FAILED", /Only a single TORCH_LIBRARY/),
      42,
    ]);
  });
});

describe("a stable CUDA kernel, on a stand-in driver", () => {
  async function withKernel(major, flags, body) {
    const library = await buildTorchFixture("cuda.cc", 10, ["-DUSE_CUDA", ...flags]);
    const folder = await kernelFolder(stableVariant(10, `cu${major}0`), library);
    const script = `
      const { ops } = await nk.getLocalKernel(${JSON.stringify(folder)});
      const x = nk.Tensor.empty([4], { device: "cuda:1" });
      ${body}`;
    return evaluate(script, await stubDriver({ STUB_CUDA_GPUS: "9.0,9.0" }));
  }

  it("finds its device code, the tensors' GPU and the current stream, and frees its scratch", async () => {
    const body = `
      const stream = new nk.Stream({ device: "cuda:1" });
      const [device, handle, result] = stream.run(() => ops.where(x));
      const { liveBlocks } = nk.memoryStats("cuda:1");
      return [ops.byte_at_load(), device, BigInt(handle) === stream.handle, liveBlocks, result.device];`;
    expect(await withKernel(13, [], body)).toEqual([42, 1, true, 2, "cuda:1"]);
  });

  it("keeps CPU tensors from an op that has only GPU code", async () => {
    const body = `return failure(() => ops.where(nk.Tensor.empty([4], { device: "cpu" })));`;
    expect(await withKernel(13, [], body)).toEqual(error("DEVICE_MISMATCH", /the tensors are on cpu/));
  });

  it("may switch to a stream that it kept from an earlier call, until its call ends", async () => {
    const body = `
      const [first, second] = [new nk.Stream({ device: "cuda:1" }), new nk.Stream({ device: "cuda:1" })];
      const pooled = first.run(() => ops.pooled_stream(x));
      const [during, after] = second.run(() => [ops.switch_stream(x, pooled), ops.where(x)[1]]);
      return [BigInt(during) === first.handle, BigInt(after) === second.handle, await failure(() => ops.switch_stream(x, 12345))];`;
    expect(await withKernel(13, [], body)).toEqual([
      true,
      true,
      error("KERNEL_FAILED", /a stream of its own/),
    ]);
  });

  it.each([12, 13])("gets the carried CUDA %i runtime, whose errors are not lost", async (major) => {
    const runtime = join(prebuildRoot(), `libcudart.so.${major}`);
    expect(await withKernel(major, [runtime], "return failure(() => ops.careless(x));")).toEqual(
      error("KERNEL_FAILED", /launch failed: .* \(CUDA error \d+\)/),
    );
  });
});

describe("a binary that cannot be loaded", () => {
  const importing = (symbol, ...flags) =>
    buildTorchFixture("imports.c", 10, [`-DSYMBOL=${symbol}`, ...flags]);

  it.each([
    ["_ZTVN3c1010TensorImplE", /it needs _ZTVN3c1010TensorImplE, which only libtorch has/],
    ["_ZTV7Unknown", /_demo\.so: it needs the symbol _ZTV7Unknown/],
  ])("is explained when it imports the data %s, which nothing can stand in for", async (symbol, message) => {
    await expect(loadFixture(stableVariant(), await importing(symbol))).rejects.toEqual(
      error("LOAD_FAILED", message),
    );
  });

  it("is explained when such data is in a missing library", async () => {
    await expect(loadFixture(stableVariant(), await importing("_ZTV7Unknown", "-lshm"))).rejects.toEqual(
      error("LOAD_FAILED", /needs the library libshm.so/),
    );
  });

  it("is explained when it registers nothing", async () => {
    await expect(loadFixture(stableVariant(), await importing("aoti_torch_abi_version"))).rejects.toEqual(
      error("LOAD_FAILED", /registers a torch op/),
    );
  });

  it.each([
    ["truncated", (bytes) => bytes.subarray(0, bytes.length >> 2), error("INVALID_FILE", /is truncated/)],
    ["not a binary", () => "<html>", error("INVALID_FILE", /HTML/)],
    ["for another processor", (bytes) => bytes.fill(243, 18, 19), error("LOAD_FAILED", /built for riscv64/)],
  ])("is explained when it is %s", async (_, damage, expected) => {
    const binary = damage(readFileSync(await buildTorchFixture("kernel.cc", 10)));
    const folder = await scratchFolder(variantFiles(stableVariant(), { binary }));
    await expect(getLocalKernel(folder, { backend: "cpu" })).rejects.toEqual(expected);
  });
});

describe("getKernel", () => {
  it("gives a well-known repo its signatures, and no other", async () => {
    const hub = await useHub();
    const files = filesOf(stableVariant(), await buildTorchFixture("kernel.cc", 10));
    for (const repo of ["kernels-community/relu", "kernels-community/relu-like"]) hub.publish(repo, files);
    const x = cpu([
      [-1, 2],
      [3, -4],
    ]);

    const known = await getKernel("kernels-community/relu", { backend: "cpu" });
    expect(await valuesOf(known.run(x.transpose()))).toEqual([0, 3, 2, 0]);
    expect(() => known.ops.relu(cpu([0]), x)).toThrow(
      error("SHAPE_MISMATCH", /"out" of relu must have shape \[2, 2\]/),
    );
    const unknown = await getKernel("kernels-community/relu-like", { backend: "cpu" });
    expect(() => unknown.ops.relu.run(x)).toThrow(error("NO_SIGNATURE", /Allocate them yourself/));
  });

  it("names the libtorch to install, and refuses Python-only builds", async () => {
    const hub = await useHub();
    vi.stubEnv("NODE_KERNELS_LIBTORCH", undefined);
    vi.stubEnv("VIRTUAL_ENV", await scratchFolder());
    hub.publish("kernels-community/old", {
      ...variantFiles(`torch28-cxx11-cpu-${machine()}-linux`),
      ...variantFiles("torch-cpu"),
    });
    const { code, message } = await getKernel("kernels-community/old", { backend: "cpu" }).catch(
      (thrown) => thrown,
    );
    expect(code).toBe("NO_VARIANT");
    expect(message).toContain("install libtorch 2.8 for the CPU");
    expect(message).toContain('pip install "torch==2.8.*" --index-url https://download.pytorch.org/whl/cpu');
    expect(message).toContain("torch-cpu: holds only Python source");
  });
});
