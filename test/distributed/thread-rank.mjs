// One rank of a split model, on the CPU. Its group has stand-ins for NCCL's collectives, which block until every thread has called them.
import { setImmediate } from "node:timers/promises";
import { parentPort, workerData } from "node:worker_threads";
import { Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { min, sum } from "node-kernels/ops";
import { Group } from "../../dist/distributed/group.js";
import { StoreClient } from "../../dist/distributed/store-client.js";
import { StoreServer } from "../../dist/distributed/store-server.js";
import { CPU } from "../../dist/runtime/device/device.js";

const { rank, size, address, shared, path, prompts, scenario } = workerData;
const arrivals = new Int32Array(shared, 0, 1);
let barriers = 0;
let hasEnded = false;

function barrier() {
  Atomics.add(arrivals, 0, 1);
  Atomics.notify(arrivals, 0);
  barriers++;
  for (let count; (count = Atomics.load(arrivals, 0)) < barriers * size;) Atomics.wait(arrivals, 0, count);
}

function allGather(x) {
  if (hasEnded) throw new Error("The group has ended.");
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
const store = await StoreClient.connect(address, AbortSignal.timeout(60_000));
const end = () => (hasEnded = true);
const communicator = { abort: end, close: end };
const group = new Group({ rank, size, device: CPU, timeoutMs: 600_000, communicator, store, server });
Object.assign(group, {
  allGather,
  allReduce: (x, { op = "sum", out }) =>
    out.copyFrom(op === "min" ? min(allGather(x), 0).values : sum(allGather(x), 0)),
  broadcast: (x) => x.copyFrom(allGather(x).select(0, 0)),
});
// As in joinGroup, rank 0 must not block before the others have reached its store.
store.set(`joined/${rank}`, Buffer.of(1));
for (let other = 1; rank === 0 && other < size; other++) await store.get(`joined/${other}`);

const load = () => loadModel(path, { group, sequences: 2, maxContext: 512 });
const generate = (model, prompt) => model.generate(prompt, { maxTokens: 12, temperature: 0, stopTokens: [] });
const codeOf = (promise) => promise.catch(({ code }) => code);

async function answer(model, prompt) {
  const ids = [];
  for await (const { id } of generate(model, prompt)) ids.push(id);
  return ids;
}

/** Resolves between two of the scheduler's steps. */
const startAnswer = (model) => generate(model, prompts[1]).next().then(setImmediate);

const scenarios = {
  /** The first model is disposed of while the other ranks rest, and the second while they listen. */
  async answers() {
    const results = [];
    for (const rests of [true, false]) {
      const model = await load();
      if (rank > 0) await model.follow();
      for (let round = 0; rank === 0 && round < 2; round++) {
        results.push(await Promise.all(prompts.map((prompt) => answer(model, prompt))));
        if (rests) await new Promise((done) => setTimeout(done, 400));
      }
      model.dispose();
    }
    return results;
  },

  async leavesAnswer() {
    const model = await load();
    await (rank > 0 ? model.follow() : startAnswer(model));
    model.dispose();
    const next = await load();
    await (rank > 0 ? next.follow() : startAnswer(next));
    next.dispose();
    return "ended";
  },

  async loadsAgain() {
    (await load()).dispose();
    const model = await load();
    return rank > 0 ? model.follow() : answer(model, prompts[1]);
  },

  async followerLeaves() {
    const model = await load();
    if (rank === 0) return codeOf(answer(model, prompts[1]));
    model.dispose();
    return codeOf(model.follow());
  },

  async followerStops() {
    const model = await load();
    if (rank === 0) return store.get("stopped").then(() => group.abort("The other rank has stopped."));
    const following = codeOf(model.follow());
    model.dispose();
    const code = await following;
    (await StoreClient.connect(address, AbortSignal.timeout(60_000))).set("stopped", Buffer.of(1));
    return code;
  },
};

const result = await scenarios[scenario]();
await group.close();
parentPort.postMessage(result);
