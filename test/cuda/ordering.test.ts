// Random programs that use tensors on several streams, with no explicit waits.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { captureGraph, getLocalKernel, Stream, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { valuesOf } from "../support/expect.js";
import { describeGpu } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";
import { localKernel, SLOW_OPS, SLOW_SIGNATURES } from "../support/local-kernel.js";
import { evaluate, stubDriver } from "../support/process.js";
import { racesIn } from "../support/races.js";

const STREAMS = 3;
const TENSORS = 3;

const programOf = (...actions) =>
  fc.array(
    fc.record({
      action: fc.constantFrom(...actions),
      stream: fc.nat(STREAMS - 1),
      target: fc.nat(TENSORS - 1),
      source: fc.nat(TENSORS - 1),
    }),
    { minLength: 10, maxLength: 30 },
  );

test("no two accesses to the same memory race, unless both are reads", async () => {
  const steps = fc.sample(programOf("copy", "clone", "zero", "upload"), { seed: 1, numRuns: 50 }).flat();
  const log = join(await scratchFolder(), "log");
  await evaluate(
    `const streams = [nk.Stream.current(), ...Array.from({ length: ${STREAMS - 1} }, () => new nk.Stream())];
    const tensors = Array.from({ length: ${TENSORS} }, () => nk.Tensor.zeros([1]));
    for (const { action, stream, target, source } of ${JSON.stringify(steps)}) {
      streams[stream].run(() => {
        const old = tensors[target];
        if (action === "copy") old.copyFrom(tensors[source]);
        else if (action === "zero") old.fill(0);
        else if (action === "upload") old.copyFrom(Float32Array.of(1));
        else (tensors[target] = tensors[source].clone()), old.dispose();
      });
    }`,
    await stubDriver({ STUB_CUDA_LOG: log }),
  );
  const calls = await readFile(log, "utf8");
  expect(calls.match(/^(copy|fill|upload) /gm).length).toBeGreaterThan(steps.length);
  expect(racesIn(calls)).toEqual([]);
  expect(racesIn(calls.replace(/^wait .*\n/gm, ""))).not.toEqual([]);
});

describeGpu("tensors on several streams", () => {
  const slowKernel = async () => getLocalKernel(await localKernel(SLOW_OPS, SLOW_SIGNATURES));

  test("a write waits for a read on the stream that wrote last", async () => {
    const slow = await slowKernel();
    using side = new Stream();
    const x = Tensor.from([1, 2]);
    side.run(() => x.clone());
    slow.run(Tensor.zeros([1]));
    const y = x.clone();
    side.run(() => x.fill(9));
    expect(await valuesOf(y)).toEqual([1, 2]);
  });

  test("a random program gives the values that it would on one stream", async () => {
    const { ops } = await slowKernel();
    const streams = [Stream.current(), ...Array.from({ length: STREAMS - 1 }, () => new Stream())];
    const check = async (steps) => {
      const values = Array(TENSORS).fill(0);
      const tensors = values.map(() => Tensor.zeros([1]));
      const [reads, expected] = [[], []];
      const read = (index, how) => (reads.push(how(tensors[index])), expected.push([values[index]]));
      steps.forEach(({ action, stream, target, source }, number) => {
        const [to, from] = [tensors[target], tensors[source]];
        const actions = {
          fill: () => to.fill(number),
          upload: () => to.copyFrom(Float32Array.of(number)),
          copy: () => to.copyFrom(from),
          slow: () => ops.slow_copy(to, from, 1),
          legacy: () => ops.legacy_copy(to, from, 1),
          replace: () => ((tensors[target] = from.clone()), to.dispose()),
          graph: () => captureGraph(() => ops.slow_copy(to, from, 1)).replay(),
          read: () => read(source, valuesOf),
          download: () => read(source, (x) => valuesOf(x.to("cpu"))),
        };
        streams[stream].run(actions[action]);
        if (action === "fill" || action === "upload") values[target] = number;
        else if (action !== "read" && action !== "download") values[target] = values[source];
      });
      for (const index of tensors.keys()) read(index, valuesOf);
      expect(await Promise.all(reads)).toEqual(expected);
    };
    const actions = ["fill", "upload", "copy", "slow", "legacy", "replace", "graph", "read", "download"];
    await fc.assert(fc.asyncProperty(programOf(...actions), check), { seed: 2, numRuns: 150 });
  });
});
