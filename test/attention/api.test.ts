import { availableMemory, captureGraph, getKernel, memoryStats, scope, Tensor } from "node-kernels";
import { attention } from "node-kernels/ops";
import { assertClose } from "node-kernels/testing";
import { beforeAll, describe, expect, test } from "vitest";
import { hasGpu } from "../support/gpu.js";
import { DTYPES, floatsOf, int32, largestGap } from "./scenario.js";

const [dtype] = DTYPES;
const PATHS = ["auto", "portable"] as const;
const randn = (...shape: number[]) => Tensor.randn(shape, { dtype });
const gap = async (a: Tensor, b: Tensor) => largestGap(await floatsOf(a), await floatsOf(b));

describe("calling attention on the default device", () => {
  let kernel, run;
  beforeAll(async () => {
    kernel = await getKernel("builtin:attention");
    run = kernel.run;
  });

  test("getKernel(...).run and the op with its output given agree", async () => {
    const [q, k, v, out] = [0, 1, 2, 3].map(() => randn(2, 70, 4, 64));
    kernel.ops.attention(out, q, k, v, { causal: true });
    expect(await gap(out, await getKernel("builtin:attention").run(q, k, v, { causal: true }))).toBe(0);
  });

  test.runIf(hasGpu)("views of a fused QKV tensor are read where they lie", async () => {
    const fused = randn(2, 200, 12, 64);
    const views = [fused.slice(2, 0, 8), fused.slice(2, 8, 10), fused.slice(2, 10)];
    // A graph holds on to every buffer that its calls used, so a hidden copy would show.
    const out = randn(2, 200, 8, 64);
    const before = memoryStats().liveBytes;
    using graph = captureGraph(() => run(...views, { out }));
    expect(memoryStats().liveBytes).toBeLessThanOrEqual(before);
    expect(await gap(graph.replay(), run(...views.map((view) => view.clone())))).toBe(0);
  });

  test("inputs that are not aligned are copied", async () => {
    const [q, k, v] = [0, 1, 2].map(() => randn(1, 70, 2, 67).slice(3, 3));
    expect(await gap(run(q, k, v), run(q.clone(), k.clone(), v.clone()))).toBe(0);
  });

  test("out may be q", async () => {
    const [q, k, v] = [0, 1, 2].map(() => randn(3, 700, hasGpu ? 16 : 1, 64));
    const expected = run(q, k, v, { causal: true });
    expect(await gap(run(q, k, v, { causal: true, out: q }), expected)).toBe(0);
  });

  test("a window given as a number counts the query's own key", async () => {
    const [q, k, v] = [0, 1, 2].map(() => randn(1, 70, 2, 64));
    expect(await gap(run(q, k, v, { window: 1 }), v)).toBe(0);
    expect(await gap(run(q, k, v, { window: 9 }), run(q, k, v, { window: [8, 8] }))).toBe(0);
    expect(await gap(run(q, k, v, { window: [-1, 0] }), run(q, k, v, { causal: true }))).toBe(0);
  });

  test("a padding mask, or the lowest float as a bias, equals shorter sequences", async () => {
    const [q, k, v] = [0, 1, 2].map(() => randn(2, 150, 2, 32));
    const expected = attention(q, k, v, { kvLengths: int32([20, 140]) });
    const seen = [20, 140].map((length) => Array.from({ length: 150 }, (_, key) => key < length));
    const mask = Tensor.from(seen).reshape([2, 1, 1, 150]);
    const lowest = Tensor.from(seen.map((row) => row.map((isSeen) => (isSeen ? 0 : -3.4028234e38))));
    const bias = lowest.reshape([2, 1, 1, 150]);
    for (const options of [{ mask }, { mask: mask.expand([2, 2, 150, 150]) }, { bias }])
      await assertClose(attention(q, k, v, options), expected, { atol: 0.01 });
    // As in PyTorch, a row that has only that bias weighs its keys equally.
    const even = attention(q, k, v, { bias: Tensor.from(-3.4028234e38) });
    await assertClose(even, attention(Tensor.zeros(q.shape, { dtype }), k, v), { atol: 0.01 });
  });

  test("expanded keys and values are read as their copies are", async () => {
    const q = randn(3, 70, 4, 64);
    const [k, v] = [0, 1].map(() => randn(1, 90, 1, 64).expand([3, 90, 2, 64]));
    await assertClose(attention(q, k, v), attention(q, k.clone(), v.clone()), { atol: 0.01 });
  });

  test.runIf(hasGpu)("the CPU agrees with the GPU", async () => {
    const [q, k, v, bias] = [randn(2, 70, 4, 64), randn(2, 90, 2, 64), randn(2, 90, 2, 64), randn(4, 70, 90)];
    const onCpu = attention(q.to("cpu"), k.to("cpu"), v.to("cpu"), { bias: bias.to("cpu"), causal: true });
    await assertClose(attention(q, k, v, { bias, causal: true }), onCpu, { atol: 0.01 });
  });

  test("no queries give an empty output", () => {
    const [out, totals] = run(randn(2, 0, 4, 64), randn(2, 9, 4, 64), randn(2, 9, 4, 64), {
      logSumExp: true,
    });
    expect([out.shape, totals.shape]).toEqual([
      [2, 0, 4, 64],
      [2, 4, 0],
    ]);
  });

  test.runIf(hasGpu).each([1, 3000])(
    "a graph of %i queries follows lengths that change between replays",
    async (queries) => {
      const [q, k, v] = [randn(2, queries, 8, 128), randn(2, 5000, 2, 128), randn(2, 5000, 2, 128)];
      const kvLengths = int32([5000, 5000]);
      using graph = captureGraph(() => run(q, k, v, { kvLengths, causal: true }));
      for (const lengths of [
        [7, 4000],
        [5000, 0],
      ]) {
        kvLengths.copyFrom(Int32Array.from(lengths));
        expect(await gap(graph.replay(), run(q, k, v, { kvLengths, causal: true }))).toBe(0);
      }
    },
  );

  test.runIf(hasGpu).each([1, 300])(
    "chained calls of %i queries each see the last one's output",
    async (queries) => {
      const [start, k, v] = [randn(1, queries, 8, 128), randn(1, 3000, 2, 128), randn(1, 3000, 2, 128)];
      const step = (q: Tensor) => run(q, k, v, { scale: 4 });
      using graph = captureGraph(() => step(step(step(step(start)))));
      let expected = start;
      for (let i = 0; i < 4; i++) await (expected = step(expected)).toArray();
      expect(await gap(graph.replay(), expected)).toBe(0);
    },
  );

  // Tiles of one step change buffers fastest, and a padded head makes the loads that refill them quickest.
  test.runIf(hasGpu).each([8, 72, 136])(
    "many runs over short tiles give the same bits, at head size %i",
    async (size) => {
      const [q, k, v] = [65, 63, 63].map((rows) => randn(300, rows, 4, size));
      const bytes = async () => {
        using out = run(q, k, v);
        using raw = out.bitcast("uint8");
        return Buffer.from((await raw.toArray()).buffer);
      };
      const first = await bytes();
      let different = 0;
      for (let i = 0; i < 50; i++) if (!first.equals(await bytes())) different++;
      expect(different).toBe(0);
    },
  );

  test.each(PATHS)("a sequence of NaN does not reach its packed neighbours on the %s path", async (path) => {
    const [q, k, v] = [0, 1, 2].map(() => randn(300, 2, 64));
    const offsets = int32([0, 70, 140, 300]);
    for (const tensor of [q, k, v]) tensor.slice(0, 70, 140).fill(NaN);
    const out = run(q, k, v, { qOffsets: offsets, kvOffsets: offsets, path });
    const hasNaN = async (start, end) => (await floatsOf(out.slice(0, start, end))).includes(NaN);
    expect([await hasNaN(0, 70), await hasNaN(70, 140), await hasNaN(140, 300)]).toEqual([
      false,
      true,
      false,
    ]);
  });

  // Each cache is the middle of a tensor of NaN, which a stray read would bring into the output.
  const fenced = (...shape: number[]) =>
    Tensor.empty([3, ...shape], { dtype })
      .fill(NaN)
      .select(0, 1)
      .copyFrom(randn(...shape));

  test.each([1, 200])(
    "bad lengths, pages and offsets read nothing outside, with %i queries",
    async (queries) => {
      const q = randn(3, queries, 4, 64);
      const kvLengths = int32([2 ** 31 - 1, -5, 49]);
      const [k, v] = [fenced(3, 48, 2, 64), fenced(3, 48, 2, 64)];
      expect(await gap(run(q, k, v, { kvLengths }), run(q, k, v, { kvLengths: int32([48, 0, 48]) }))).toBe(0);

      const pageTable = int32([
        [3, -1],
        [0, 1],
        [2 ** 31 - 1, 2],
      ]);
      expect((await floatsOf(run(q, k, v, { kvLengths, pageTable }))).includes(NaN)).toBe(false);

      const rows = fenced(144, 2, 64);
      const whole = Tensor.zeros([3, 3 * queries, 4, 64], { dtype });
      for (const path of PATHS) {
        const offsets = { qOffsets: int32([-9, 1e9, 1, 2 ** 31 - 1]), kvOffsets: int32([100, -4, 1e9, 7]) };
        run(fenced(3 * queries, 4, 64), rows, rows, { ...offsets, path, out: whole.select(0, 1) });
      }
      expect((await floatsOf(whole.slice(0, 0, 3, 2))).every((value) => value === 0)).toBe(true);
    },
  );

  test.runIf(hasGpu)("tensors of more than 2^31 elements", async (context) => {
    const shape = [2 ** 14 + 2, 128, 8, 128];
    if (availableMemory() < 10e9) context.skip("needs 10 GB of free GPU memory");
    await scope(async () => {
      const [x, out] = [randn(...shape), Tensor.empty(shape, { dtype })];
      const last = (tensor: Tensor) => tensor.slice(0, -1).clone();
      for (const path of PATHS) {
        run(x, x, x, { out: out.fill(NaN), scale: 0.01, path });
        expect(await gap(last(out), run(last(x), last(x), last(x), { scale: 0.01, path }))).toBeLessThan(
          0.01,
        );
      }
      const q = randn(1, 1, 8, 128);
      const page = { pageTable: int32([[shape[0] - 1]]), kvLengths: int32([128]) };
      expect(await gap(run(q, x, x, page), run(q, last(x), last(x)))).toBe(0);
    });
  });

  test("bad arguments are refused by name, and leak nothing", () => {
    const [q, k, v] = [randn(2, 5, 4, 64), randn(2, 9, 2, 64), randn(2, 9, 2, 64)];
    const [odd, wide, three] = [randn(2, 9, 2, 60), randn(2, 9, 2, 264), randn(2, 9, 3, 64)];
    const [float, offsets, lengths] = [q.to("float32"), int32([0, 2, 5]), int32([1, 1])];
    const blockMask = Tensor.zeros([1, 1, 2, 1], { dtype: "bool" });
    const refusals: [unknown[], string, RegExp][] = [
      [[q, k], "INVALID_ARGUMENT", /^v must be a Tensor/],
      [[q.to("float64"), k, v], "DTYPE_MISMATCH", /"q".*float16 or bfloat16/],
      [[q, k.to("float32"), v], "DTYPE_MISMATCH", /"k"/],
      [[q, k, v, { bias: float }], "SHAPE_MISMATCH", /bias.*here \[2, 4, 5, 9\]/],
      [[q, k, v, { bias: Tensor.zeros([1, 1, 1, 1, 9]) }], "SHAPE_MISMATCH", /bias/],
      [[q, k, v, { bias: Tensor.zeros([9], { dtype: "bool" }) }], "DTYPE_MISMATCH", /"bias"/],
      [[q, k, v, { mask: Tensor.zeros([2, 9], { dtype: "bool" }) }], "SHAPE_MISMATCH", /mask/],
      [[q, k, v, { mask: Tensor.zeros([9]) }], "DTYPE_MISMATCH", /"mask"/],
      [[q, k, v, { mask: [true] }], "INVALID_ARGUMENT", /mask must be a Tensor/],
      [[odd, odd, odd], "SHAPE_MISMATCH", /multiple of 8/],
      [[wide, wide, wide], "SHAPE_MISMATCH", /up to 256/],
      [[q, three, three], "SHAPE_MISMATCH", /divides the 4/],
      [[q, k, three], "SHAPE_MISMATCH", /"v"/],
      [[q, k.slice(0, 1), v.slice(0, 1)], "SHAPE_MISMATCH", /batch size/],
      [[q.select(0, 0), k, v], "SHAPE_MISMATCH", /qOffsets/],
      [[q, k, v, { qOffsets: offsets }], "SHAPE_MISMATCH", /\[rows, heads, dim\]/],
      [[q, k, v, { kvLengths: offsets }], "SHAPE_MISMATCH", /kvLengths.*\[2\]/],
      [[q, k, v, { kvLengths: [1, 1] }], "INVALID_ARGUMENT", /kvLengths must be a Tensor/],
      [[q, k, v, { kvLengths: lengths.to("int64"), logSumExp: true }], "DTYPE_MISMATCH", /int32/],
      [[q, k, v, { pageTable: int32([[0], [1]]) }], "INVALID_ARGUMENT", /needs kvLengths/],
      [[q, k, v, { pageTable: lengths, kvLengths: lengths }], "SHAPE_MISMATCH", /pageTable/],
      [[q, k, v, { blockMask }], "SHAPE_MISMATCH", /2 or 1, 4 or 1, 1, 1/],
      [[q, k, v, { blockMask, blockSize: 64 }], "INVALID_ARGUMENT", /multiple of 128/],
      [[q, k, v, { logSumExp: float }], "SHAPE_MISMATCH", /\[2, 4, 5\]/],
      [[q, k, v, { out: three }], "SHAPE_MISMATCH", /"out"/],
      [[k, k, v, { out: v }], "INVALID_ARGUMENT", /not k or v/],
      [[q, k, v, { casual: true }], "INVALID_ARGUMENT", /no option "casual"/],
      [[q, k, v, { causal: 1 }], "INVALID_ARGUMENT", /causal/],
      [[q, k, v, { scale: NaN }], "INVALID_ARGUMENT", /scale/],
      [[q, k, v, { softCap: -1 }], "INVALID_ARGUMENT", /softCap/],
      [[q, k, v, { window: 0 }], "INVALID_ARGUMENT", /window/],
      [[q, k, v, { window: [1.5, 0] }], "INVALID_ARGUMENT", /window/],
      [[q, k, v, { path: "fast" }], "INVALID_ARGUMENT", /path/],
    ];
    if (hasGpu) {
      refusals.push(
        [[float, float, float], "DTYPE_MISMATCH", /"q".*float16 or bfloat16/],
        [[q, k.to("cpu"), v], "DEVICE_MISMATCH", /"k"/],
      );
    }
    const before = memoryStats().liveBytes;
    for (const [args, code, message] of refusals) {
      expect(() => run(...args)).toThrow(
        expect.objectContaining({ code, message: expect.stringMatching(message) }),
      );
    }
    expect(memoryStats().liveBytes).toBeLessThanOrEqual(before);
  });
});
