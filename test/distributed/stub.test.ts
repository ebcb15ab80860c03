// What reaches NCCL, and what the watchdog does, against stand-ins for it and the driver.
import { dirname } from "node:path";
import { expect, test, vi } from "vitest";
import { freePort } from "../../lib/cli/common/ranks.js";
import { StoreClient } from "../../lib/distributed/store-client.js";
import { buildFixture } from "../support/native.js";
import { runScript, stubDriver } from "../support/process.js";

async function run(body: string, settings: object, rank = 0, size = 1, hasPeer = false) {
  const nccl = await buildFixture("test/fixtures/driver/stub-nccl.cc", { name: "libnccl.so.2" });
  const address = { host: "127.0.0.1", port: await freePort() };
  const driver = await stubDriver({ ...settings, MASTER_PORT: `${address.port}` });
  const arrive = () => StoreClient.connect(address, new AbortController().signal);
  const otherRank = hasPeer && vi.waitFor(arrive, { timeout: 60_000 });
  const { code, stdout, stderr } = await runScript(
    `const { joinGroup } = await import("node-kernels/distributed");
    const join = (timeoutMs) => joinGroup({ rank: ${rank}, size: ${size}, timeoutMs });
    const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
    const x = nk.Tensor.empty([2, 3], { dtype: "bfloat16" });
    ${body}`,
    { ...driver, LD_LIBRARY_PATH: `${driver.LD_LIBRARY_PATH}:${dirname(nccl)}` },
  );
  if (otherRank) (await otherRank)[Symbol.dispose]();
  expect(code, stderr).toBe(0);
  return { result: JSON.parse(stdout), calls: stderr.trim().split("\n") };
}

test("each collective gives NCCL its counts, types and ranks", async () => {
  const { result, calls } = await run(
    `const group = await join();
    group.allReduce(x, { out: x });
    const shapes = [group.allReduce(nk.Tensor.empty(x.shape, { dtype: "float64" }), { op: "mean" }), group.reduceScatter(x, { op: "max" }), group.allGather(x)];
    group.broadcast(x, 1);
    group.send(x, 1);
    group.receive(x, 1);
    const refused = [];
    for (const call of [
      () => group.allReduce(nk.Tensor.empty([1], { dtype: "int16" })),
      () => group.allReduce(nk.Tensor.empty([1], { device: "cpu" })),
      () => group.reduceScatter(x.reshape([3, 2])),
      () => group.send(x, 0),
      () => group.close().then(() => group.allReduce(x)),
    ]) refused.push((await failure(call)).code);
    return { shapes: shapes.map(({ shape }) => shape), refused };`,
    {},
    0,
    2,
    true,
  );
  expect(calls).toEqual([
    "init 0 of 2 with the id on lo",
    "allReduce 6 type 9 op 0 in place",
    "allReduce 6 type 8 op 4",
    "reduceScatter 3 type 9 op 2",
    "allGather 12",
    "broadcast 12 from 1",
    "send 12 to 1",
    "receive 12 from 1",
    "destroy",
  ]);
  expect(result).toEqual({
    shapes: [[2, 3], [3], [2, 2, 3]],
    refused: ["DTYPE_MISMATCH", "DEVICE_MISMATCH", "SHAPE_MISMATCH", "INVALID_ARGUMENT", "DISPOSED"],
  });
});

test("NCCL is kept on loopback from a worker thread too", async () => {
  const inWorker = `import("node-kernels/distributed").then(async (nk) => (await nk.joinGroup({ rank: 0, size: 1 })).close())`;
  const { calls } = await run(
    `const { Worker } = await import("node:worker_threads");
    await new Promise((done) => new Worker(${JSON.stringify(inWorker)}, { eval: true }).on("exit", done));`,
    {},
  );
  expect(calls).toEqual(["init 0 of 1 with the id on lo", "destroy"]);
});

test("a rank of `serve --gpus` ends if rank 0 has gone before it has started", async () => {
  const { result } = await run(
    `const { fork } = await import("node:child_process");
    const env = { ...process.env, RANK: "1", WORLD_SIZE: "2" };
    const rank = fork("dist/cli/common/follower.js", ["{}"], { env, execArgv: [], timeout: 30_000, killSignal: "SIGQUIT" });
    rank.disconnect();
    return new Promise((done) => rank.on("exit", (_, signal) => done(signal)));`,
    {},
  );
  expect(result).toBe("SIGKILL");
});

test.each([0, 1])(
  "rank %i gets an error if the other never starts, before NCCL's join has begun",
  async (rank) => {
    const { result, calls } = await run("return failure(() => join(200));", {}, rank, 2);
    expect(calls).toEqual([""]);
    expect(result).toMatchObject({ code: "GROUP_FAILED", message: expect.stringContaining("within 200 ms") });
  },
);

test.each([
  ["outlasts the timeout", { STUB_CUDA_BUSY_MS: "4000" }, "", "did not finish within 2000 ms"],
  [
    "loses its peer",
    { STUB_CUDA_BUSY_MS: "1000" },
    'process.env.STUB_NCCL_ASYNC_ERROR = "6";',
    "Connection reset",
  ],
])(
  "a collective that %s fails every wait, until the group is closed",
  async (_, settings, cause, message) => {
    const { result, calls } = await run(
      `const group = await join(2000);
    group.allReduce(x);
    ${cause}
    const failures = [await failure(() => nk.synchronize()), await failure(() => group.allReduce(x))];
    await group.close();
    await nk.synchronize();
    await sleep(50);
    return failures;`,
      settings,
    );
    expect(result).toMatchObject(
      Array(2).fill({ code: "GROUP_FAILED", message: expect.stringContaining(message) }),
    );
    expect(calls.at(-1)).toBe("abort");
  },
);
