// The host time of a collective's call, beside PyTorch's. A group of one rank needs no second GPU, and waits for nobody.
import { synchronize, Tensor } from "node-kernels";
import { joinGroup } from "node-kernels/distributed";
import { median, report, requireGpu, runPeer, type Row } from "./harness.js";

const [ELEMENTS, CALLS, ROUNDS] = [4096, 200, 15];

requireGpu();
await using group = await joinGroup({ rank: 0, size: 1 });
const [x, stacked] = [[ELEMENTS], [1, ELEMENTS]].map((shape) =>
  Tensor.zeros(shape, { device: group.device }),
) as [Tensor, Tensor];
const calls = {
  allReduce: () => group.allReduce(x, { out: x }),
  allGather: () => group.allGather(x, { out: stacked }),
  reduceScatter: () => group.reduceScatter(stacked, { out: x }),
  broadcast: () => group.broadcast(x),
};

const peer = await runPeer<Record<string, number>>(
  "collectives.py",
  ...[ELEMENTS, CALLS, ROUNDS].map(String),
);
const rows: Row[] = [];
for (const [work, call] of Object.entries(calls)) {
  const times: number[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const start = performance.now();
    for (let index = 0; index < CALLS; index++) call();
    times.push((1000 * (performance.now() - start)) / CALLS);
    await synchronize();
  }
  rows.push({ work, unit: "µs", ours: median(times), peer: peer[work], speedup: 1 });
}
report("PyTorch", rows);
