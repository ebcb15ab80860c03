// One rank of a split model, on the CPU. Its group is a stand-in whose collectives block until every thread has called them.
import { parentPort, workerData } from "node:worker_threads";
import { Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { min, sum } from "node-kernels/ops";
import { StoreClient } from "../../dist/distributed/store-client.js";
import { StoreServer } from "../../dist/distributed/store-server.js";

const { rank, size, address, shared, path, prompts } = workerData;
const arrivals = new Int32Array(shared, 0, 1);
let barriers = 0;

function barrier() {
  Atomics.add(arrivals, 0, 1);
  Atomics.notify(arrivals, 0);
  barriers++;
  for (let count; (count = Atomics.load(arrivals, 0)) < barriers * size;) Atomics.wait(arrivals, 0, count);
}

function allGather(x) {
  const { dtype, shape } = x;
  const bytes = x.reshape([x.numel]).bitcast("uint8");
  const all = new Uint8Array(shared, 8, size * bytes.numel);
  // A read from the CPU has copied its values by the time that it returns.
  void bytes.readInto(all.subarray(rank * bytes.numel, (rank + 1) * bytes.numel));
  barrier();
  const gathered = Tensor.fromBytes(all, { dtype, shape: [size, ...shape], device: "cpu" });
  barrier();
  return gathered;
}

const server = rank === 0 ? await StoreServer.listen(address) : undefined;
parentPort.postMessage("started");
const group = {
  ...{ rank, size, device: "cpu", timeoutMs: 60_000, allGather },
  store: await StoreClient.connect(address, AbortSignal.timeout(60_000)),
  allReduce: (x, { op = "sum", out }) =>
    out.copyFrom(op === "min" ? min(allGather(x), 0).values : sum(allGather(x), 0)),
  broadcast: (x) => x.copyFrom(allGather(x).select(0, 0)),
};
// As in joinGroup, rank 0 must not block before the others have reached its store.
group.store.set(`joined/${rank}`, Buffer.of(1));
for (let other = 1; rank === 0 && other < size; other++) await group.store.get(`joined/${other}`);

const results = [];
// The first model is disposed of while the other ranks rest, and the second while they listen.
for (const rests of [true, false]) {
  const model = await loadModel(path, { group, sequences: 2, maxContext: 512 });
  if (rank > 0) await model.follow();
  for (let round = 0; rank === 0 && round < 2; round++) {
    const answer = async (prompt) => {
      const ids = [];
      for await (const { id } of model.generate(prompt, { maxTokens: 12, temperature: 0, stopTokens: [] }))
        ids.push(id);
      return ids;
    };
    results.push(await Promise.all(prompts.map(answer)));
    if (rests) await new Promise((done) => setTimeout(done, 400));
  }
  model.dispose();
}
await group.store.drained();
server?.[Symbol.dispose]();
parentPort.postMessage(results);
