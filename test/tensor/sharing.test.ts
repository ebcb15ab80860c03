// Tensors that several threads use. Workers load the built package, so each test runs in a process of its own.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";
import { evaluate, stubDriver } from "../support/process.js";
import { racesIn } from "../support/races.js";

/** Gives a script `start()`, which makes a worker whose `run(fn, value)` calls `fn(nk, own, value)` there. */
const PRELUDE = `
  const { Worker } = await import("node:worker_threads");
  const { once } = await import("node:events");
  const serve = async () => {
    const [nk, { parentPort }] = await Promise.all([import("node-kernels"), import("node:worker_threads")]);
    const own = {};
    parentPort.on("message", async ([fn, value]) => parentPort.postMessage(await eval(fn)(nk, own, value)));
  };
  const start = () => {
    const worker = new Worker("(" + serve + ")()", { eval: true });
    const run = async (fn, value) => (worker.postMessage([String(fn), value]), (await once(worker, "message"))[0]);
    return { run, end: () => worker.terminate() };
  };
  const mine = {};
  const here = { run: async (fn, value) => fn(nk, mine, value), end() {} };
  const take = (nk, own, shared) => void (own.x = nk.Tensor.fromShared(shared));`;

const TENSORS = 3;
const steps = fc.sample(
  fc.record({
    action: fc.constantFrom("copy", "copy", "zero", "upload", "replace"),
    thread: fc.nat(2),
    stream: fc.nat(1),
    target: fc.nat(TENSORS - 1),
    source: fc.nat(TENSORS - 1),
  }),
  { seed: 4, numRuns: 300 },
);

/** Three threads take turns on the same tensors and never wait for the GPU. Gives what they read now and then. */
const randomProgram = (device: string, length: number, checksValues = true) => `${PRELUDE}
  const threads = [here, start(), start()];
  const distribute = async (maker, index, source) => {
    const offers = await maker.run((nk, own, [index, source, length]) => {
      const made = own.tensors[source]?.clone() ?? nk.Tensor.zeros([length], { device: "${device}" });
      const offers = [0, 1, 2].map(() => made.share());
      made.dispose();
      return offers;
    }, [index, source, ${length}]);
    for (const thread of threads) {
      await thread.run((nk, own, [index, offer]) => {
        own.tensors[index]?.dispose();
        own.tensors[index] = nk.Tensor.fromShared(offer);
      }, [index, offers.pop()]);
    }
  };
  for (const thread of threads) {
    await thread.run((nk, own) => {
      own.tensors = [];
      own.streams = [0, 1].map(() => (${device === "cpu"} ? { run: (fn) => fn() } : new nk.Stream()));
    });
  }
  for (let index = 0; index < ${TENSORS}; index++) await distribute(threads[index], index);
  const reads = [];
  for (const [number, step] of ${JSON.stringify(steps)}.entries()) {
    if (step.action === "replace") await distribute(threads[step.thread], step.target, step.source);
    else await threads[step.thread].run((nk, { streams, tensors }, { action, stream, target, source, number }) => {
      streams[stream].run(() => {
        const to = tensors[target];
        if (action === "copy") to.copyFrom(tensors[source]);
        else if (action === "zero") to.fill(0);
        else to.slice(0, 0, 1).copyFrom(Float32Array.of(number));
      });
    }, { ...step, number });
    if (${checksValues} && number % 10 === 9) {
      const read = (nk, own) => Promise.all(own.tensors.map((tensor) => tensor.select(0, 0).item()));
      reads.push(await threads[number % 3].run(read));
    }
  }
  await Promise.all(threads.map(({ end }) => end()));
  return reads;`;

function expectedReads(): number[][] {
  const values = Array(TENSORS).fill(0);
  return steps.flatMap(({ action, target, source }, number) => {
    values[target] = action === "zero" ? 0 : action === "upload" ? number : values[source];
    return number % 10 === 9 ? [[...values]] : [];
  });
}

test("no two threads' accesses to the same memory race, unless both are reads", async () => {
  const log = join(await scratchFolder(), "log");
  // No work ever finishes, so memory that another thread has used must never be reused.
  const busy = { STUB_CUDA_FAIL: "cuStreamQuery=600", STUB_CUDA_BUSY_MS: "1000000" };
  await evaluate(randomProgram("cuda:0", 1, false), await stubDriver({ STUB_CUDA_LOG: log, ...busy }));
  const calls = await readFile(log, "utf8");
  expect(calls.match(/^(copy|fill|upload) /gm).length).toBeGreaterThanOrEqual(steps.length);
  expect(racesIn(calls)).toEqual([]);
  expect(racesIn(calls.replace(/^wait .*\n/gm, ""))).not.toEqual([]);
});

describeEachDevice("a shared tensor", (device) => {
  const options = JSON.stringify({ device });

  test("has the values that it would if one thread made all the calls", async () => {
    // Copies of 128 MB take the GPU longer than a message takes to arrive.
    expect(await evaluate(randomProgram(device, device === "cpu" ? 4 : 2 ** 25))).toEqual(expectedReads());
  });

  test("is the same memory, keeps its layout, and outlives the thread that made it", async () => {
    const result = await evaluate(`${PRELUDE}
      const [maker, writer] = [start(), start()];
      const [whole, part] = await maker.run((nk) => {
        const x = nk.Tensor.from([[1, 2, 3], [4, 5, 6]], { ...${options}, dtype: "int16" });
        return [x.share(), x.slice(1, 1).transpose().share()];
      });
      await maker.end();
      const x = nk.Tensor.fromShared(whole);
      await writer.run(take, part);
      const seen = await writer.run(async (nk, own) => [own.x.dtype, own.x.device, await own.x.toList()]);
      await writer.run((nk, own) => void own.x.select(0, 1).fill(9));
      await writer.end();
      return [seen, await x.toList(), await failure(() => nk.Tensor.fromShared(whole)), await failure(() => nk.Tensor.fromShared(x))];`);
    expect(result).toMatchObject([
      [
        "int16",
        device,
        [
          [2, 5],
          [3, 6],
        ],
      ],
      [
        [1, 2, 9],
        [4, 5, 9],
      ],
      { code: "DISPOSED" },
      { code: "INVALID_ARGUMENT" },
    ]);
  });

  test("is freed with its last holder, also one that is terminated or only passed it on", async () => {
    const blocks = await evaluate(`${PRELUDE}
      const [first, second] = [start(), start()];
      const live = () => nk.memoryStats("${device}").liveBlocks;
      const x = nk.Tensor.zeros([2 ** 22], ${options});
      await first.run(take, x.share());
      x.dispose();
      await second.run(take, await first.run((nk, own) => own.x.share()));
      await first.end();
      const held = live();
      await second.run((nk, own) => { for (let i = 0; i < 20; i++) own.x.fill(i); });
      await second.end();
      return [held, live()];`);
    expect(blocks).toEqual([1, 0]);
  });

  test("lets threads that hold each other's memory end together", async () => {
    const rounds = await evaluate(`${PRELUDE}
      let rounds = 0;
      for (; rounds < 2; rounds++) {
        const pair = [start(), start()];
        const make = (nk) => Array.from({ length: 300 }, () => nk.Tensor.zeros([8], ${options}).share());
        const offers = await Promise.all(pair.map(({ run }) => run(make)));
        const use = (nk, own, offers) => void (own.all = offers.map((offer) => nk.Tensor.fromShared(offer).fill(1)));
        await Promise.all(pair.map(({ run }, i) => run(use, offers[1 - i])));
        await Promise.all(pair.map(({ end }) => end()));
      }
      return rounds;`);
    expect(rounds).toBe(2);
  });
});

describeGpu("a shared tensor and graphs", () => {
  test("replays in two threads are ordered, and sharing is not captured", async () => {
    const result = await evaluate(`${PRELUDE}
      const worker = start();
      const x = nk.Tensor.zeros([2 ** 26]);
      const graph = nk.captureGraph(() => x.clone().clone());
      await worker.run(take, graph.result.share());
      await worker.run((nk, own) => void (own.graph = nk.captureGraph(() => own.x.select(0, -1).clone())));
      const seen = [];
      for (const value of [3, 4, 5]) {
        x.fill(value);
        for (let i = 0; i < 20; i++) graph.replay();
        seen.push(await worker.run((nk, own) => own.graph.replay().item()));
      }
      await worker.end();
      return [seen, (await failure(() => nk.captureGraph(() => x.share()))).code];`);
    expect(result).toEqual([[3, 4, 5], "CAPTURE_FAILED"]);
  });
});
