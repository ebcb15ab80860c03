// Driver faults and bookkeeping, against a stub driver. No number here comes from a kernel.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { scratchFolder } from "../support/hub/index.js";
import { evaluate, runNode, stubDriver } from "../support/process.js";

const withStub = async (settings, script) => evaluate(script, await stubDriver(settings));

async function callsOf(script, settings = {}) {
  const log = join(await scratchFolder(), "log");
  await withStub({ ...settings, STUB_CUDA_LOG: log }, script);
  return (await readFile(log, "utf8")).trimEnd().split("\n");
}

describe("starting", () => {
  test("with no GPU the default is the CPU, and asking for CUDA fails", async () => {
    const script = `return [nk.devices(), nk.Tensor.zeros([1]).device,
      await failure(() => nk.getKernel("builtin:add-one", { backend: "cuda" })), await failure(() => new nk.Stream())];`;
    const refused = expect.objectContaining({
      code: "NO_DEVICE",
      message: expect.stringMatching(/0 GPUs.*CUDA_VISIBLE_DEVICES=""/),
    });
    expect(await withStub({ STUB_CUDA_GPUS: "", CUDA_VISIBLE_DEVICES: "" }, script)).toEqual([
      [],
      "cpu",
      refused,
      refused,
    ]);
  });

  test("a failing driver is an error by name, not a quiet CPU run; the CPU still works when asked for", async () => {
    const [error, explicit] = await withStub(
      { STUB_CUDA_FAIL: "cuInit=804" },
      `const y = await nk.getKernel("builtin:add-one", { backend: "cpu" }).run(nk.Tensor.from([1], { device: "cpu" }));
      return [await failure(() => nk.Tensor.zeros([1])), ...(await y.toArray())];`,
    );
    expect(error).toMatchObject({
      code: "DRIVER_ERROR",
      message: expect.stringMatching(/COMPAT_NOT_SUPPORTED_ON_DEVICE \(804\).*cuda-compat/),
    });
    expect(explicit).toBe(2);
  });

  test("a driver file that does not load is an error too", async () => {
    const folder = await scratchFolder({ "libcuda.so.1": "" });
    const error = await evaluate("return failure(nk.devices);", { LD_LIBRARY_PATH: folder });
    expect(error).toMatchObject({ code: "DRIVER_ERROR", message: expect.stringContaining(folder) });
  });

  test("a GPU or driver that is too old is told what is needed and what was found", async () => {
    const error = await withStub(
      { STUB_CUDA_GPUS: "6.1", STUB_CUDA_VERSION: "11040" },
      'return failure(() => nk.getKernel("builtin:add-one"));',
    );
    expect(error).toMatchObject({
      code: "NO_PREBUILD",
      message: expect.stringMatching(/6\.1.*11\.4.*7\.5/s),
    });
  });

  test("a fault met while waiting loses the context", async () => {
    const error = await withStub(
      { STUB_CUDA_FAIL: "cuEventQuery=700" },
      "nk.Tensor.zeros([1]); return failure(nk.synchronize);",
    );
    expect(error).toMatchObject({ code: "CONTEXT_LOST", message: expect.stringContaining("restart") });
  });
});

describe("memory and streams", () => {
  test("each GPU has its own context, stream and cache", async () => {
    const calls = await callsOf(
      `for (const device of ["cuda:1", "cuda:0", "cuda:1"]) nk.Tensor.zeros([1], { device }).dispose();`,
      { STUB_CUDA_GPUS: "8.6,9.0" },
    );
    expect(calls.slice(0, 5).map((line) => line.replace(/ \d+$/, ""))).toEqual([
      "cuMemAlloc gpu=1 stream=0",
      "fill gpu=1 stream=1",
      "cuMemAlloc gpu=0 stream=0",
      "fill gpu=0 stream=2",
      "fill gpu=1 stream=1",
    ]);
  });

  test("streams wait for each other only where a write is involved", async () => {
    const calls = await callsOf(`
      const x = nk.Tensor.zeros([1]);
      const [a, b] = [new nk.Stream(), new nk.Stream()];
      for (const stream of [a, b, a, b]) stream.run(() => x.clone());
      x.dispose();`);
    expect(calls.filter((line) => line.startsWith("wait")).map((line) => line.split("stream=")[1])).toEqual([
      "2 1",
      "3 1",
      "1 2",
      "1 3",
    ]);
  });

  test("garbage and the cache give way before memory runs out", async () => {
    const [error, after] = await withStub(
      { STUB_CUDA_MEMORY: String(2 ** 30) },
      `const mib = (count) => nk.Tensor.empty([count, 2 ** 20], { dtype: "uint8" });
      for (let count = 1; count < 900; count += 7) mib(count);
      const held = mib(600);
      const error = await failure(() => mib(600));
      held.dispose();
      return [error, mib(900).shape[0]];`,
    );
    expect(error).toMatchObject({
      code: "OUT_OF_MEMORY",
      message: expect.stringMatching(/600 MiB on cuda:0.*of 1024 MiB are free/),
    });
    expect(after).toBe(900);
  });

  test("a worker gives all its memory back when it ends", async () => {
    const worker = `import("node-kernels").then((nk) => { globalThis.kept = [nk.Tensor.zeros([9]), new nk.Event(), nk.Tensor.zeros([9]).toDLPack()]; })`;
    const calls = await callsOf(`
      const { Worker } = await import("node:worker_threads");
      await (await import("node:events")).once(new Worker(${JSON.stringify(worker)}, { eval: true }), "exit");
      process.on("exit", () => process.reallyExit(0));`);
    expect(calls.map((line) => line.split(" ")[0]).filter((name) => name.startsWith("cuMem"))).toEqual([
      "cuMemAlloc",
      "cuMemAlloc",
      "cuMemFree",
      "cuMemFree",
    ]);
  });
});

describe("long waits", () => {
  test("the event loop sleeps through them, and the process neither ends early nor lingers", async () => {
    const { elapsed, turns } = await withStub(
      { STUB_CUDA_BUSY_MS: "30" },
      `const [x, side] = [nk.Tensor.zeros([100_000]), new nk.Stream()];
      const start = performance.now();
      let turns = 0;
      const { createHook } = await import("node:async_hooks");
      createHook({ init: (_, type) => void (turns += type === "Immediate" && performance.now() > start + 10) }).enable();
      await Promise.all([x.toArray(), nk.synchronize(), side.record().synchronize()]);
      return { elapsed: performance.now() - start, turns };`,
    );
    expect(elapsed).toBeGreaterThanOrEqual(30);
    // A busy machine may start a wait late, but polling would take thousands of turns.
    expect(turns).toBeLessThan(1000);
  });

  test("a fault ends them, and so does the end of their worker", async () => {
    const worker = `import("node-kernels").then((nk) => {
      new nk.Stream().synchronize().catch(() => 0);
      setTimeout(() => require("node:worker_threads").parentPort.postMessage(0), 5);
    })`;
    const error = await withStub(
      { STUB_CUDA_BUSY_MS: "100", STUB_CUDA_FAIL: "cuEventQuery=700" },
      `const worker = new (await import("node:worker_threads")).Worker(${JSON.stringify(worker)}, { eval: true, execArgv: [] });
      await (await import("node:events")).once(worker, "message");
      await worker.terminate();
      return failure(() => new nk.Stream().synchronize());`,
    );
    expect(error.code).toBe("CONTEXT_LOST");
  });
});

test("an integrated GPU may use the memory that the file cache holds", async () => {
  const [total, free] = [64 * 2 ** 20, 2 ** 20];
  const available = (integrated) =>
    withStub(
      { STUB_CUDA_INTEGRATED: integrated, STUB_CUDA_MEMORY: String(total), STUB_CUDA_FREE: String(free) },
      "return nk.availableMemory();",
    );
  expect([await available("0"), await available("1")]).toEqual([free, total]);
});

test("a kernel that fills the GPU is asked to yield to other work, but not to its own kind", async () => {
  const script = `
    const { Mailbox } = await import("./dist/runtime/tensor/mailbox.js");
    const x = nk.Tensor.zeros([1]);
    const streams = [new nk.Stream(), new nk.Stream()];
    const [mailbox] = (globalThis.kept = streams.map((stream) => new Mailbox(2, stream)));
    mailbox.yieldToOthers(2);
    const requests = [...streams, nk.Stream.current()].map((stream) => (stream.run(() => x.fill(0)), mailbox.read(0)));
    mailbox.yieldToOthers(2);
    mailbox.reset(-1);
    x.fill(0);
    return [...requests, mailbox.read(0), mailbox.read(1)];`;
  expect(await withStub({}, script)).toEqual([0, 0, 2, 0, -1]);
  // Here the default stream is busy from the start.
  expect(await withStub({ STUB_CUDA_FAIL: "cuStreamQuery=600" }, script)).toEqual([2, 2, 2, 0, -1]);
});

describe("doctor", () => {
  const doctor = (env, ...flags) => runNode(["dist/cli/main.js", "doctor", ...flags], env);

  test("finds nothing to fix here, and never prints the token", async () => {
    const cache = await scratchFolder();
    const { code, stdout } = await doctor({ KERNELS_CACHE: cache, HF_TOKEN: "hf_secret" });
    expect(stdout).toMatch(/ok +CPU kernels +prebuild cpu runs/);
    expect(stdout).toContain(cache);
    expect(stdout).not.toContain("hf_secret");
    expect(code).toBe(0);
  });

  test.each([
    [{ STUB_CUDA_FAIL: "cuInit=804" }, "Driver", /cuda-compat/],
    [{ STUB_CUDA_GPUS: "6.1" }, "cuda:0 kernels", /6\.1/],
    [{ STUB_CUDA_GPUS: "", KERNELS_CACHE: "/dev/null/cache" }, "Cache", /KERNELS_CACHE/],
  ])("with %j, points at %s", async (settings, subject, detail) => {
    const { code, stdout } = await doctor(await stubDriver(settings), "--json");
    expect(JSON.parse(stdout).filter(({ ok }) => !ok)).toEqual([
      { subject, ok: false, detail: expect.stringMatching(detail) },
    ]);
    expect(code).toBe(1);
  });
});
