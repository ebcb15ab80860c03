import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort } from "../../lib/cli/common/ranks.js";
import { describeGpu } from "../support/gpu.js";
import { runScript } from "../support/process.js";
import { runTransformers } from "../support/python.js";
import { asRank, onEachRank, rankEnvironment } from "./ranks.js";

const DTYPES = ["int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"];

describeGpu("a group", () => {
  test.concurrent("every collective is exact", async () => {
    const results = await onEachRank(
      2,
      `const group = await joinGroup();
      const of = (values, dtype = "float32") => nk.Tensor.from(values, { device: group.device }).to(dtype);
      const list = (tensor) => tensor.to("float32").toList();
      const got = { sums: [], ops: {} };
      for (const dtype of ${JSON.stringify(DTYPES)}) got.sums.push(await list(group.allReduce(of([1 + rank, 20], dtype))));
      for (const op of ["prod", "max", "min", "mean"]) got.ops[op] = await list(group.allReduce(of([2 + rank]), { op }));
      got.gathered = await list(group.allGather(of([rank, 5], "int16")));
      got.scattered = await list(group.reduceScatter(of([[1, 2], [3, 4 + rank]])));

      const column = of([[rank, 1], [2, 3]]).select(1, 0);
      got.strided = await list(group.allReduce(column));
      const own = of([7 + rank]);
      group.broadcast(own, 1);
      group.allReduce(own, { out: own });
      got.inPlace = await list(own);

      const [sent, received] = [of([40 + rank]), of([0])];
      if (rank === 0) (group.send(sent, 1), group.receive(received, 1));
      else (group.receive(received, 0), group.send(sent, 0));
      got.received = await list(received);

      const large = Int32Array.from({ length: 1_000_003 }, (_, index) => index * (rank + 1));
      const side = new nk.Stream({ device: group.device });
      const total = await side.run(() => group.allReduce(nk.Tensor.from(large, { device: group.device }))).toArray();
      got.large = total.every((value, index) => value === 3 * index);

      const input = of([0]);
      const graph = nk.captureGraph(() => group.allReduce(input));
      got.replayed = [];
      for (const value of [1, 2]) got.replayed.push((input.fill(value + rank), await graph.replay().item()));
      graph.dispose();

      got.refused = [
        await failure(() => group.allReduce(nk.Tensor.from([1], { device: "cpu" }))),
        await failure(() => group.reduceScatter(of([1, 2, 3]))),
        await failure(() => group.send(sent, rank)),
        await failure(() => group.broadcast(column)),
      ].map(({ code }) => code);
      await group.close();
      got.closed = (await failure(() => group.allReduce(input))).code;
      return got;`,
    );
    results.forEach((result, rank) =>
      expect(result).toEqual({
        sums: DTYPES.map(() => [3, 40]),
        ops: { prod: [6], max: [3], min: [2], mean: [2.5] },
        gathered: [
          [0, 5],
          [1, 5],
        ],
        scattered: rank === 0 ? [2, 4] : [6, 9],
        strided: [1, 4],
        inPlace: [16],
        received: [41 - rank],
        large: true,
        replayed: [3, 5],
        refused: ["DEVICE_MISMATCH", "SHAPE_MISMATCH", "INVALID_ARGUMENT", "LAYOUT_MISMATCH"],
        closed: "DISPOSED",
      }),
    );
  });

  test.concurrent.each([0, 1])("our rank %i works with a PyTorch rank", async (rank) => {
    const port = await freePort();
    const environment = { ...rankEnvironment(1 - rank, 2, port), NCCL_SOCKET_IFNAME: "lo" };
    const [ours, theirs] = await Promise.all([
      asRank(
        `const group = await joinGroup();
        const { device } = group;
        const total = await group.allReduce(nk.Tensor.from([1, 2, 3].map((x) => x * (rank + 1)), { device })).toList();
        const gathered = await group.allGather(nk.Tensor.from([10 + rank], { dtype: "int64", device })).toArray();
        await group.close();
        return { total, gathered: Array.from(gathered, Number) };`,
        rank,
        2,
        port,
      ),
      runTransformers(join(import.meta.dirname, "pytorch_rank.py"), ["nccl"], environment),
    ]);
    expect(ours).toEqual({ total: [3, 6, 9], gathered: [10, 11] });
    expect(JSON.parse(theirs.trim().split("\n").at(-1)!)).toEqual(ours);
  });

  test.concurrent.each([0, 1])("rank %i fails if the other never joins", async (rank) => {
    const failed = await asRank(
      "return failure(() => joinGroup({ timeoutMs: 1000 }));",
      rank,
      2,
      await freePort(),
    );
    expect(failed).toMatchObject({
      code: "GROUP_FAILED",
      message: expect.stringContaining("within 1000 ms"),
    });
  });

  test.concurrent.each([
    ["dies", "group.allReduce(x)", 'process.kill(process.pid, "SIGKILL")'],
    ["dies before a replay", "graph.replay()", 'process.kill(process.pid, "SIGKILL")'],
    [
      "makes no call",
      "group.allReduce(x)",
      "await new Promise((done) => setTimeout(done, 11_000)), process.exit()",
    ],
  ])("a read fails if the other rank %s", async (_, collective, fate) => {
    const port = await freePort();
    const start = `const group = await (await import("node-kernels/distributed")).joinGroup({ timeoutMs: 10_000 });
      const x = nk.Tensor.from([1], { device: group.device });
      const graph = nk.captureGraph(() => group.allReduce(x));
      await graph.replay().item();`;
    const [result] = await Promise.all([
      asRank(
        `${start}
        const codes = [await failure(() => ${collective}.item()), await failure(() => group.allReduce(x))];
        await group.close();
        return { codes: codes.map(({ code }) => code), afterwards: await x.item() };`,
        0,
        2,
        port,
      ),
      runScript(`${start} ${fate};`, rankEnvironment(1, 2, port)),
    ]);
    expect(result).toEqual({ codes: ["GROUP_FAILED", "GROUP_FAILED"], afterwards: 1 });
  });
});
