import {
  captureGraph,
  devices,
  emptyCache,
  Event,
  getKernel,
  getLocalKernel,
  memoryStats,
  Stream,
  synchronize,
  Tensor,
} from "node-kernels";
import { expect, test } from "vitest";
import { Mailbox } from "../../lib/runtime/tensor/mailbox.js";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeGpu } from "../support/gpu.js";
import { localKernel, SLOW_OPS, SLOW_SIGNATURES } from "../support/local-kernel.js";
import { evaluate } from "../support/process.js";

const slowKernel = async () => getLocalKernel(await localKernel(SLOW_OPS, SLOW_SIGNATURES));
const addOne = await getKernel("builtin:add-one");

describeGpu("streams and events", () => {
  test("devices have their properties", () => {
    const [gpu] = devices();
    expect(gpu).toMatchObject({
      device: "cuda:0",
      name: expect.stringMatching(/\w/),
      maxThreadsPerBlock: 1024,
    });
    expect(gpu.computeCapability[0]).toBeGreaterThanOrEqual(7);
    expect(gpu.sharedMemoryPerBlock).toBeLessThanOrEqual(gpu.sharedMemoryPerMultiprocessor);
  });

  test.each([4, 50_000, 2_000_000])(
    "a read of %i values waits for a write on another stream",
    async (length) => {
      const slow = await slowKernel();
      using side = new Stream();
      const y = side.run(() => slow.run(Tensor.from(range(length))));
      expectSameBytes(
        await addOne.run(y).toArray(),
        range(length).map((value) => value + 1),
      );
    },
  );

  test("a write, or a reuse of freed memory, waits for a read on another stream", async () => {
    const slow = await slowKernel();
    using side = new Stream();
    for (const disturb of [(x) => x.fill(9), (x) => (x.dispose(), Tensor.from([9, 9]))]) {
      const x = Tensor.from([1, 2]);
      const y = side.run(() => slow.run(x));
      disturb(x);
      expect(await valuesOf(y)).toEqual([1, 2]);
    }
  });

  test("uploads queued behind slow work each keep their own data", async () => {
    (await slowKernel()).run(Tensor.zeros([1]));
    const source = new Float32Array(30_000);
    const uploads = Array.from({ length: 100 }, (_, i) =>
      Tensor.from(source.fill(i).subarray(0, i % 2 ? undefined : 8)),
    );
    const arrays = await Promise.all(uploads.map((x) => x.toArray()));
    expect(arrays.map((array) => array.at(-1))).toEqual([...uploads.keys()]);
  });

  test("a burst of reads may take more than the pool of pinned buffers", async () => {
    const x = (await slowKernel()).run(Tensor.from(range(100_000)));
    const arrays = await Promise.all(Array.from({ length: 200 }, () => x.toArray()));
    for (const array of arrays) expectSameBytes(array, range(100_000));
  });

  test("events order and time work, while the event loop turns", async () => {
    const slow = await slowKernel();
    const x = Tensor.zeros([1]);
    using side = new Stream();
    const start = side.record();
    expect(side.run(() => Stream.current())).toBe(side);
    side.run(() => slow.run(x, 200));
    Stream.current().wait(side);
    const end = new Event().record();
    expect(end.done).toBe(false);
    let turns = 0;
    const timer = setInterval(() => turns++, 1);
    expect(await start.elapsed(end)).toBeGreaterThan(20);
    clearInterval(timer);
    expect([end.done, turns > 0]).toEqual([true, true]);
    await expectFailure(new Event().elapsed(end), "INVALID_ARGUMENT", /Record both/);
    end.dispose();
    side.dispose();
    await expectFailure(() => end.done, "DISPOSED");
    await expectFailure(() => side.run(() => 0), "DISPOSED");
  });

  test("synchronize covers every stream, and a mailbox is seen by both sides", async () => {
    const slow = await slowKernel();
    using side = new Stream();
    using mailbox = new Mailbox(2, side);
    const words = mailbox.tensor.bitcast("float32");
    mailbox.request(0x41000000);
    side.run(() => slow.ops.slow_copy(words.slice(0, 1), words.slice(0, 0, 1)));
    await synchronize();
    expect(mailbox.read(1)).toBe(0x41000000);
  });

  test("a read that waits for the GPU fails if its target shrinks meanwhile", async () => {
    const x = (await slowKernel()).run(Tensor.zeros([50_000]));
    const buffer = new ArrayBuffer(200_000, { maxByteLength: 200_000 });
    const read = x.readInto(new Float32Array(buffer));
    buffer.resize(8);
    await expectFailure(read, "INVALID_ARGUMENT", /resized/);
  });

  test("after a kernel faults, everything says that the context is lost", async () => {
    const errors = await evaluate(`
      const { ops } = await nk.getLocalKernel(${JSON.stringify(await localKernel(SLOW_OPS))});
      const addOne = await nk.getKernel("builtin:add-one");
      const [x, large] = [nk.Tensor.zeros([4]), nk.Tensor.zeros([1e6])];
      ops.fault(x);
      const errors = [];
      for (const use of [() => x.toArray(), nk.synchronize, () => addOne.run(x), () => large.toArray(), () => nk.Tensor.zeros([999])]) {
        errors.push(await failure(use));
      }
      console.log(x);
      x.dispose();
      return errors;`);
    expect(errors).toEqual(
      Array(5).fill({
        name: "KernelError",
        code: "CONTEXT_LOST",
        message: expect.stringMatching(/ILLEGAL_ADDRESS.*context is lost/),
      }),
    );
  });
});

describeGpu("graphs", () => {
  test("capture runs nothing, and each replay reads the inputs anew", async () => {
    const [x, count] = [
      Tensor.from([
        [1, 2],
        [3, 4],
      ]),
      Tensor.zeros([1]),
    ];
    using graph = captureGraph(() => {
      addOne.ops.add_one(count, count);
      return addOne.run(addOne.run(x.transpose())).to("int32");
    });
    expect(await valuesOf(count)).toEqual([0]);
    expect(await valuesOf(graph.replay())).toEqual([3, 5, 4, 6]);
    x.copyFrom(range(4));
    expect(await valuesOf(new Stream().run(() => graph.replay()))).toEqual([2, 4, 3, 5]);
    expect(await valuesOf(count)).toEqual([2]);
  });

  test("a graph keeps its memory to itself, reuses it within, and frees it in the end", async () => {
    emptyCache();
    const before = memoryStats().liveBlocks;
    let x = Tensor.from([1]);
    const graph = captureGraph(() => {
      for (let i = 0; i < 50; i++) {
        using previous = x;
        x = addOne.run(previous);
      }
    });
    expect(memoryStats().liveBlocks).toBe(before + 3);
    const others = Array.from({ length: 8 }, () => Tensor.from([-1]));
    graph.replay();
    graph.dispose();
    expect(await valuesOf(x)).toEqual([51]);
    for (const other of others) expect(await valuesOf(other)).toEqual([-1]);
    for (const tensor of [x, ...others]) tensor.dispose();
    expect(memoryStats().liveBlocks).toBe(before);
    await expectFailure(() => graph.replay(), "DISPOSED");
  });

  test("a replay waits for its inputs, wherever they are being written", async () => {
    const slow = await slowKernel();
    const x = Tensor.zeros([1]);
    using graph = captureGraph(() => addOne.run(x));
    new Stream().run(() => slow.ops.slow_copy(x, Tensor.from([7])));
    expect(await valuesOf(graph.replay())).toEqual([8]);
  });

  test("what cannot be captured is refused, and work goes on", async () => {
    const [x, large] = [Tensor.from([1]), Tensor.zeros([1e6])];
    const side = new Stream();
    const bodies = [
      () => Tensor.from([1]),
      () => x.to("cpu"),
      () => side.run(() => 0),
      () => captureGraph(() => 0),
      async () => 0,
      () => Promise.resolve(),
    ];
    for (const body of bodies) await expectFailure(() => captureGraph(body), "CAPTURE_FAILED");
    const waits = captureGraph(() => [x.toArray(), large.toArray(), synchronize()]).result;
    await Promise.all(waits.map((wait) => expectFailure(wait, "CAPTURE_FAILED")));
    await expectFailure(() => captureGraph(() => addOne.run(x.to("bool"))), "DTYPE_MISMATCH");
    expect(await valuesOf(addOne.run(x))).toEqual([2]);
  });
});
