import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { evaluate } from "../support/process.js";

/** Many small jobs with pauses between some, so that the pool's threads are caught polling, running and asleep. */
const JOBS = `
  const { createHash } = await import("node:crypto");
  const { Tensor } = await import("node-kernels");
  const { attention, linear } = await import("node-kernels/ops");
  const randn = (...shape) => Tensor.randn(shape, { seed: shape[0], device: "cpu" });
  const [x, weight, q, kv] = [randn(3, 256), randn(700, 256), randn(1, 1, 4, 64), randn(1, 300, 2, 64)];
  const hashes = new Set();
  for (let round = 0; round < 1000; round++) {
    const hash = createHash("sha1");
    for (const result of [linear(x, weight), attention(q, kv, kv)]) {
      hash.update(await result.toArray());
      result.dispose();
    }
    hashes.add(hash.digest("hex"));
    if (round % 20 === 0) await new Promise((resolve) => setTimeout(resolve, 1));
  }
  return [...hashes];`;

test("workers that share the CPU's threads get the bits that one core gives", async () => {
  const source = `(async () => { ${JOBS} })().then((hashes) => require("node:worker_threads").parentPort.postMessage(hashes))`;
  const shared = await evaluate(`
    const { once } = await import("node:events");
    const { Worker } = await import("node:worker_threads");
    const start = () => new Worker(${JSON.stringify(source)}, { eval: true, execArgv: [] });
    return Promise.all([start(), start(), start()].map(async (worker) => (await once(worker, "message"))[0]));`);
  const firstCore = /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))![1]!;
  const alone = await evaluate(JOBS, {}, ["taskset", "--cpu-list", firstCore]);
  expect(alone).toHaveLength(1);
  expect(shared).toEqual([alone, alone, alone]);
});
