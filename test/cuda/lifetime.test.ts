import { expect, test } from "vitest";
import { describeEachDevice } from "../support/gpu.js";
import { evaluate, runNode, runScript } from "../support/process.js";

describeEachDevice("processes and workers", (device) => {
  // Reports its first result, then works until it is ended or, with `rounds`, until they are done.
  const worker = JSON.stringify(`(async () => {
    const nk = await import("node-kernels");
    const { parentPort, workerData: rounds } = await import("node:worker_threads");
    const kernel = await nk.getKernel("builtin:add-one");
    let x = nk.Tensor.zeros([500_000], { device: "${device}" });
    for (let i = 1; i <= rounds; i++) {
      const last = (await (x = kernel.run(x)).toArray()).at(-1);
      if (i === 1 || i === rounds) parentPort.postMessage(last);
    }
  })()`);
  const prelude = `
    const { Worker } = await import("node:worker_threads");
    const { once } = await import("node:events");
    const start = async (rounds) => {
      const worker = new Worker(${worker}, { eval: true, workerData: rounds });
      const results = [];
      const exited = once(worker.on("message", (value) => results.push(value)), "exit");
      await once(worker, "message");
      return { worker, done: exited.then(() => results.at(-1)) };
    };`;

  test("workers come and go in any order", async () => {
    const results = await evaluate(`${prelude}
      const first = await (await start(3)).done;
      const [endless, ...others] = await Promise.all([Infinity, 10, 20, 30].map(start));
      await endless.worker.terminate();
      const y = await nk.getKernel("builtin:add-one").run(nk.Tensor.from([1], { device: "${device}" }));
      return [first, ...(await Promise.all(others.map(({ done }) => done))), ...(await y.toArray())];`);
    expect(results).toEqual([3, 10, 20, 30, 2]);
  });

  test.each([
    ["returning", "worker.unref();", 0],
    ["process.exit", "process.exit(7);", 7],
    ["an uncaught error", 'throw new Error("mine");', 1],
  ])(
    "ending by %s is clean, with live tensors, a read under way and a busy worker",
    async (_, ending, code) => {
      const outcome = await runScript(`${prelude}
      const { worker } = await start(Infinity);
      globalThis.x = await nk.getKernel("builtin:add-one").run(nk.Tensor.zeros([2e7], { device: "${device}" }));
      globalThis.capsule = x.toDLPack();
      x.toArray();
      await new Promise((resolve) => setTimeout(resolve, 3));
      ${ending}`);
      expect(outcome.code, outcome.stderr).toBe(code);
    },
  );
});

test("CommonJS can require the package, and WebAssembly traps still work beside it", async () => {
  // A module with one page of memory and one function, which loads from beyond it.
  const wasm = "0061736d010000000105016000017f030201000503010001070501016600000a0b010900418080082802000b";
  const { stdout } = await runNode([
    "--eval",
    `require("node-kernels").getKernel("builtin:add-one").then(() => {
      const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from("${wasm}", "hex"))).exports;
      try { f(); } catch (error) { console.log(error.message); }
    });`,
  ]);
  expect(stdout).toMatch(/out of bounds/);
});
