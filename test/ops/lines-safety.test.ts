// What the differential tests of these ops cannot show: bad arguments, aliasing, graphs and huge tensors.
import {
  availableMemory,
  captureGraph,
  memoryStats,
  scope,
  synchronize,
  Tensor,
  type ErrorCode,
} from "node-kernels";
import * as ops from "node-kernels/ops";
import { assertClose } from "node-kernels/testing";
import { expect, test } from "vitest";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";

/** One call of each op that gives a tensor like `x`, or a vector with an element for each of its rows. */
const likeX = (x: Tensor, out?: Tensor) => {
  const zeros = (shape: readonly number[]) => Tensor.zeros(shape, { dtype: "int32", device: x.device });
  const angles = () => x.select(0, 0).slice(0, 0, x.shape[1]! >> 1);
  return [
    () => ops.softmax(x, 1, { out }),
    () => ops.layerNorm(x, { weight: x.select(0, 1), bias: x.select(0, 0), out }),
    () => ops.normalize(x, { dim: 0, out }),
    () => ops.cumsum(x, 1, { out }),
    () => ops.rope(x, angles(), angles(), { out }),
    () => ops.gather(x, 1, zeros(x.shape), { out }),
    () => ops.indexSelect(x, 0, zeros([x.shape[0]!]), { out }),
    () => ops.scatter(x, 1, zeros(x.shape), x, { out }),
    () => ops.sort(x, { out: out && { values: out, indices: zeros(x.shape).to("int64") } }).values,
  ];
};

describeEachDevice("ops along a dimension", (device) => {
  const matrix = (...shape: number[]) => Tensor.randn(shape, { device, seed: 1 });
  const ids = (values) => Tensor.from(values, { device, dtype: "int64" });

  test.each([-1, 4, 2 ** 32, -(2 ** 40)])("report the index %d no later than the next read", async (bad) => {
    const x = matrix(4, 4);
    for (const call of [
      () => ops.embedding(ids([0, bad]), x),
      () => ops.indexSelect(x, 1, ids([bad])),
      () => ops.gather(x, 0, ids([[1, bad]])),
      () => ops.scatter(x, 0, ids([[1, bad]]), x),
      () => ops.scatter(x, 1, ids([[...new Array(5000).fill(0), bad]]), 1),
    ]) {
      await expectFailure(() => call().toArray(), "INVALID_ARGUMENT", `Index ${bad} is out of range`);
      expect(await x.toArray()).toHaveLength(16);
    }
  });

  test("report a bad index at every kind of read and wait", async () => {
    const waits = [1, 1e5, 3e6].map((size) => () => matrix(size).toArray());
    for (const wait of [...waits, () => matrix(4).to("cpu"), () => synchronize()]) {
      const failing = () => (ops.embedding(ids([9]), matrix(2, 2)), wait());
      await expectFailure(failing, "INVALID_ARGUMENT", "Index 9 is out of range");
    }
  });

  test("write nothing through a bad index", async () => {
    const whole = Tensor.zeros([3, 4], { device });
    const row = whole.select(0, 1);
    await expectFailure(
      () => ops.scatter(row, 0, ids([-1, 4]), 7, { out: row }).toArray(),
      "INVALID_ARGUMENT",
    );
    expect(await valuesOf(whole)).toEqual(new Array(12).fill(0));
  });

  test.each([0, 1, 40])("give the same result when out lies %d elements after x", async (shift) => {
    const source = matrix(41 * 40);
    const at = (memory: Tensor, start: number) => memory.slice(0, start, start + 1600).reshape([40, 40]);
    for (const [index, separately] of likeX(at(source, 0)).entries()) {
      const memory = source.clone();
      expectSameBytes(
        await likeX(at(memory, 0), at(memory, shift))[index]!().toArray(),
        await separately().toArray(),
      );
    }
  });

  test("give the same softmax of long columns into any view", async () => {
    const x = matrix(300, 24);
    const out = Tensor.zeros([24, 301], { device }).slice(1, 1).transpose();
    expectSameBytes(await ops.softmax(x, 0, { out }).toArray(), await ops.softmax(x, 0).toArray());
  });

  test("reduce into a part of their input", async () => {
    const x = Tensor.from(range(9), { shape: [3, 3], device });
    expect(await valuesOf(ops.sum(x, 1, { out: x.select(0, 2) }))).toEqual([3, 12, 21]);
  });

  test("read expanded views", async () => {
    const x = matrix(1, 50).expand([70, 50]);
    const calls = (input: Tensor) => [...likeX(input), () => ops.sum(input), () => ops.argmax(input, 0)];
    for (const [index, call] of calls(x).entries()) {
      const expected = await valuesOf(calls(x.clone())[index]!().to("float64"));
      expect(await valuesOf(call().to("float64"))).toEqual(
        expected.map((value) => expect.closeTo(value as number, 2)),
      );
    }
  });

  test("order the unsigned types that PyTorch cannot", async () => {
    for (const [dtype, top] of [
      ["uint16", 2 ** 15],
      ["uint32", 2 ** 31],
      ["uint64", 2 ** 63],
    ] as const) {
      const x = Tensor.from([5, top, 0, 7], { device }).to(dtype);
      expect(await valuesOf(ops.sort(x).indices)).toEqual([2n, 0n, 3n, 1n]);
      expect([await ops.argmax(x).item(), await ops.argmin(x).item()]).toEqual([1n, 2n]);
    }
  });

  test("refuse bad arguments, and keep no memory", async () => {
    const [x, index, column, halves] = [
      matrix(2, 3),
      ids([[0], [0], [0]]),
      ids([0]),
      matrix(3).to("float16"),
    ];
    const [empty, tiny, vector] = [matrix(2, 0), x.to("float8_e5m2"), matrix(2)];
    const refusals: [() => unknown, ErrorCode, string | RegExp][] = [
      [() => ops.sum(x, 2), "INVALID_ARGUMENT", "from -2 to 1"],
      [() => ops.sum(x, [0, -2]), "INVALID_ARGUMENT", "none of them twice"],
      [() => ops.sum(x, 0, { keepdim: true }), "INVALID_ARGUMENT", 'no option "keepdim"'],
      [() => ops.sum(x, 0, { out: vector }), "SHAPE_MISMATCH", "[3], but has [2]"],
      [() => ops.sum(tiny), "DTYPE_MISMATCH", "but is float8_e5m2"],
      [() => ops.mean(index), "DTYPE_MISMATCH", "but is int64"],
      [() => ops.max(empty, 1), "SHAPE_MISMATCH", "empty dimension of [2, 0]"],
      [() => ops.max(x, 1, { out: vector }), "INVALID_ARGUMENT", "must be an object"],
      [() => ops.softmax(x, undefined), "INVALID_ARGUMENT", '"dim" of softmax'],
      [() => ops.softmax([1], 0), "INVALID_ARGUMENT", "must be a Tensor"],
      [() => ops.layerNorm(x, { weight: vector }), "SHAPE_MISMATCH", "[2, 3], but has [2]"],
      [() => ops.layerNorm(x, { bias: halves }), "DTYPE_MISMATCH", '"bias" of layerNorm must be float32'],
      [() => ops.rmsNorm(x, { weight: [1, 2, 3] }), "INVALID_ARGUMENT", "must be a Tensor"],
      [() => ops.normalize(x, { p: 3 }), "INVALID_ARGUMENT", "1 or 2"],
      [() => ops.rope(x, vector, vector), "SHAPE_MISMATCH", /\[2, 3\].*\[2\]/],
      [() => ops.topk(x, 4), "INVALID_ARGUMENT", "at most 3"],
      [() => ops.topk(x, 1.5), "INVALID_ARGUMENT", "whole number"],
      [() => ops.gather(x, 1, index), "SHAPE_MISMATCH", /\[2, 3\].*\[3, 1\]/],
      [() => ops.gather(x, 1, x), "DTYPE_MISMATCH", "int64 or int32"],
      [() => ops.indexSelect(x, 0, index), "SHAPE_MISMATCH", "a vector of indices"],
      [() => ops.embedding(column, vector), "SHAPE_MISMATCH", "two dimensions"],
      [() => ops.scatter(x, 0, index, x), "SHAPE_MISMATCH", /\[3, 1\].*\[2, 3\]/],
    ];
    const before = memoryStats(device).liveBytes;
    for (const [call, code, message] of refusals) await expectFailure(call, code, message);
    expect(memoryStats(device).liveBytes).toBeLessThanOrEqual(before);
  });

  // An expanded view has this many elements without the memory.
  test("count past 2^31 elements", async () => {
    const row = Tensor.zeros([2 ** 16], { dtype: "bfloat16", device });
    row.slice(0, -2).fill(1);
    expect(await ops.sum(ops.sum(row.expand([2 ** 15 + 1, 2 ** 16]), 1).to("int32")).item()).toBe(
      2n ** 16n + 2n,
    );
  });
});

describeGpu("ops along a dimension on the GPU", () => {
  test.each([64, 600_000])("replay in a graph, with lines of %d", async (length) => {
    const x = Tensor.randn([3, length], { seed: 1 });
    const calls = [...likeX(x), () => ops.sum(x), () => ops.max(x, 1).indices, () => ops.topk(x, 5).values];
    using graph = captureGraph(() => calls.map((call) => call()));
    x.copyFrom(Tensor.randn([3, length], { seed: 2 }));
    graph.replay();
    for (const [i, call] of calls.entries())
      expectSameBytes(await graph.result[i]!.toArray(), await call().toArray());
  });

  // Blocks then take several strips each, and the longer columns narrow the strips.
  test.each([
    [33000, 264],
    [70000, 132],
  ])("give the softmax of [%d, %d]'s columns as of its transpose's rows", (...shape) =>
    scope(async () => {
      const x = Tensor.randn(shape, { seed: 1 });
      const expected = ops.softmax(x.transpose().contiguous(), 1).transpose();
      using graph = captureGraph(() => ops.softmax(x, 0));
      graph.replay();
      graph.replay();
      await assertClose(graph.result, expected, { rtol: 1e-5, atol: 0 });
    }),
  );

  // These are shared out differently from the differential tests' inputs, which are too small to fill a GPU.
  test.each([
    [9000, 384],
    [1100, 4096],
    [200, 25001],
    [40, 151936],
  ])("agree with the CPU on [%d, %d]", (...shape) =>
    scope(async () => {
      const x = Tensor.randn(shape, { seed: 1 });
      const onCpu = x.to("cpu");
      for (const dim of [0, 1]) {
        for (const call of [
          (input: Tensor) => ops.logSoftmax(input, dim),
          (input: Tensor) => ops.layerNorm(input, { dim }),
          (input: Tensor) => ops.mean(input, dim),
          (input: Tensor) => ops.max(input, dim).values,
          (input: Tensor) => ops.topk(input, 8, { dim }).values,
        ])
          await assertClose(call(x).to("cpu"), call(onCpu), { atol: 1e-4, rtol: 1e-5 });
      }
    }),
  );

  test("report a bad index in a replay", async () => {
    const [ids, weight] = [Tensor.zeros([2], { dtype: "int32" }), Tensor.randn([3, 8])];
    using graph = captureGraph(() => ops.embedding(ids, weight));
    ids.fill(3);
    graph.replay();
    await expectFailure(graph.result.toArray(), "INVALID_ARGUMENT", "Index 3 is out of range");
  });

  test("reach past 2^31 elements", async ({ skip }) => {
    if (availableMemory("cuda") < 12e9) skip("needs 12 GB");
    const [rows, width] = [2 ** 19 + 2, 4096];
    const last = rows * width - 1;
    using x = Tensor.zeros([rows, width], { dtype: "bfloat16" });
    using out = Tensor.empty([rows, width], { dtype: "bfloat16" });
    await scope(async () => {
      const [flat, flatOut] = [x.reshape([-1]), out.reshape([-1])];
      const end = (tensor: Tensor) => tensor.reshape([-1]).select(0, -1).item();
      const index = (value: number) => Tensor.from([BigInt(value)]);
      ops.scatter(flat, 0, index(last), 64, { out: flat });
      for (const dim of [undefined, 0, 1]) expect(await end(ops.sum(x, dim))).toBe(64);
      expect(await end(ops.argmax(x))).toBe(BigInt(last));
      expect(await end(ops.argmax(x, 0))).toBe(BigInt(rows - 1));
      expect(await valuesOf(ops.topk(flat, 2).indices)).toEqual([BigInt(last), 0n]);
      expect(await end(ops.topk(x, 1).values)).toBe(64);
      expect(await end(ops.gather(flat, 0, index(last)))).toBe(64);
      expect(await end(ops.embedding(index(rows - 1).expand([rows]), x, { out }))).toBe(64);
      expect(await end(ops.cumsum(flat, 0, { out: flatOut.fill(0) }))).toBe(64);
      expect(await end(ops.softmax(flat, 0, { out: flatOut.fill(0) }))).toBe(1);
      for (const dim of [0, 1]) expect(await end(ops.normalize(x, { dim, out: out.fill(0) }))).toBe(1);
      const one = Tensor.from([1], { dtype: "bfloat16" }).expand([width / 2]);
      expect(await end(ops.rope(x, one, one, { out: out.fill(0) }))).toBe(64);
    });
  });
});
