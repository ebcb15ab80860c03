import { memoryStats, scope, Tensor } from "node-kernels";
import { beforeEach, describe, expect, it } from "vitest";
import { DTYPES } from "../../lib/runtime/tensor/dtype.js";
import {
  buildTorchFixture,
  CLASSIC_VARIANT,
  cpu,
  error,
  loadFixture,
  stableVariant,
  valuesOf,
} from "./helpers.js";

/** As `dtype_place` in the fixture lists them. */
const ORDER =
  `float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 int16 int32 int64 uint8 uint16 uint32
  uint64 bool`.split(/\s+/);

// 2.9 has no containers; 2.16 allocates optionals through the host, and registers and dispatches anew.
describe.each([
  ["stable ABI 2.9", 9],
  ["stable ABI 2.10", 10],
  ["stable ABI 2.16", 16],
  ["classic ABI", undefined],
])("a kernel of the %s", (_, minor) => {
  const hasContainers = minor !== 9;
  let ops;
  beforeEach(async () => {
    const variant = minor ? stableVariant(minor) : CLASSIC_VARIANT;
    const strided = { ops: { describe_and_turn: { parameters: [{ name: "x", layout: "strided" }] } } };
    const options = minor ? {} : { signatures: strided };
    ops ??= (await loadFixture(variant, await buildTorchFixture("kernel.cc", minor), options)).ops;
  });

  it("writes to a view of the caller's memory", async () => {
    const out = cpu([9, 9, 9, 9]);
    expect(ops.relu(out.slice(0, 1, 3), cpu([-1, 2]))).toBeUndefined();
    expect(await valuesOf(out)).toEqual([9, 0, 2, 9]);
  });

  it("takes arguments by position, by name and by default", async () => {
    const x = cpu([1, 2]);
    expect(await valuesOf(ops.scale(x))).toEqual([2, 4]);
    expect(await valuesOf(ops.scale(x, 3))).toEqual([3, 6]);
    expect(await valuesOf(ops.scale.run({ bias: cpu([0.5]), x }))).toEqual([2.5, 4.5]);
    expect(await valuesOf(ops["scale.negative"](x))).toEqual([-1, -2]);
  });

  it.each([
    ["int", -5, [0, 2 ** 53 - 1, -(2n ** 63n)]],
    ["float", 0.5, [-0, 3, 1e300, NaN]],
    ["bool", true, [false]],
    ["dtype", "int64", ["uint8", "bfloat16"]],
    ["optional_int", null, [0, -1]],
    ["optional_bool", true, [null, false]],
    ...(hasContainers
      ? [
          ["string", "auto", ["", "é ✓"]],
          ["device", "cpu", ["cpu"]],
          ["layout", "strided", ["sparse_csc"]],
          ["format", "contiguous_format", ["channels_last"]],
          ["floats", [], [[1, 2.5]]],
          ["optional_ints", null, [[], [-1, 2]]],
        ]
      : []),
  ])("passes %s both ways, and knows its default", (type, fallback, values) => {
    const echo = ops[`echo_${type}`];
    expect([echo(), ...values.map((value) => echo(value))]).toEqual([fallback, ...values]);
  });

  it.runIf(hasContainers)("passes lists of tensors and of lists, and checks what is in them", async () => {
    expect(await Promise.all(ops.echo_tensors([cpu([1]), cpu([2, 3])]).map(valuesOf))).toEqual([[1], [2, 3]]);
    expect(ops.echo_nested([[1], [], [2, 3]])).toEqual([[1], [], [2, 3]]);
    expect(() => ops.echo_nested([[1], ["2"]])).toThrow(error("INVALID_ARGUMENT", /does not fit its type/));
    expect(() => ops.echo_layout("dense")).toThrow(
      error("INVALID_ARGUMENT", /not a layout. Use one of: strided/),
    );
  });

  it("returns optional tensors, and tuples of several types where libtorch does not garble them", async () => {
    const x = cpu([7]);
    expect([ops.echo_optional_tensor(), ops.echo_optional_tensor(x).address]).toEqual([null, x.address]);
    expect(await Promise.all(ops.and_maybe(x).map(valuesOf))).toEqual([[7], [-7]]);
    if (minor) expect(ops.and_count(x)[1]).toBe(1);
    else expect(() => ops.and_count(x)).toThrow(error("LOAD_FAILED", /values of several types/));
  });

  it("agrees with torch's headers on the number of every dtype", () => {
    expect(DTYPES.size).toBe(ORDER.length);
    const places = ORDER.map((dtype) => ops.dtype_place(Tensor.empty([1], { dtype, device: "cpu" })));
    expect(places).toEqual([...ORDER.keys()]);
  });

  it("returns views that outlive their argument, and null for an undefined tensor", async () => {
    const x = cpu([
      [1, 2, 3],
      [4, 5, 6],
    ]);
    const [same, transposed, undefinedTensor] = ops.views(x);
    expect([same.address, transposed.address, undefinedTensor]).toEqual([x.address, x.address, null]);
    x.dispose();
    same.dispose();
    cpu([0, 0, 0, 0, 0, 0]);
    expect(await valuesOf(transposed)).toEqual([1, 4, 2, 5, 3, 6]);
  });

  it("refuses bad arguments before the call", () => {
    const x = cpu([
      [1, 2],
      [3, 4],
    ]);
    expect(() => ops.scale([1])).toThrow(error("INVALID_ARGUMENT", /"x" of scale must be a Tensor/));
    expect(() => ops.echo_int(1.5)).toThrow(
      error("INVALID_ARGUMENT", /"value" of echo_int must be an integer/),
    );
    expect(() => ops.scale(x, { factr: 1 })).toThrow(error("INVALID_ARGUMENT", /no argument "factr"/));
    expect(() => ops.scale(x.transpose())).toThrow(error("LAYOUT_MISMATCH", /must be contiguous/));
    expect(() => ops.relu.run(x)).toThrow(error("NO_SIGNATURE", /relu has no signature/));
    expect(() => ops.gpu_only(x)).toThrow(error("DEVICE_MISMATCH", /implements it for CUDA/));
    expect(() => ops.unimplemented(x)).toThrow(error("DEVICE_MISMATCH", /for no device/));
    expect(() => ops.takes_scalar(1)).toThrow(error("LOAD_FAILED", /no form for the type Scalar/));
    expect(ops.is_seeded()).toBe(false);
    expect(() => ops.is_seeded(1)).toThrow(error("INVALID_ARGUMENT", /Argument 1 does not fit/));
  });

  it("turns the kernel's exceptions into errors, and goes on", async () => {
    expect(() => ops.scale(cpu([1], { dtype: "int32" }))).toThrow(
      error("KERNEL_FAILED", /x must be float32$/),
    );
    expect(() => ops.finish(9)).toThrow(error("KERNEL_FAILED", /unknown/i));
    const tooMuch = minor ? error("OUT_OF_MEMORY", /Cannot allocate/) : error("KERNEL_FAILED", /allocate/);
    expect(() => ops.allocate(cpu([1]), 2 ** 48)).toThrow(tooMuch);
    expect(await valuesOf(ops.scale(cpu([1])))).toEqual([2]);
  });

  it("leaks nothing over 100,000 calls", () => {
    const round = (count) => {
      const [x, wrong] = [cpu([[1, 2]]), cpu([1], { dtype: "int32" })];
      for (let i = 0; i < count; i += 3) {
        scope(() => {
          ops.echo_optional_tensor(x);
          ops.scale(x, 2, x);
          ops.views(x);
          if (!hasContainers) return;
          ops.echo_string("text");
          ops.echo_optional_ints([1]);
          ops.echo_tensors([x]);
        });
        if (i % 300 === 0) expect(() => ops.scale(wrong, 2, x)).toThrow();
      }
      x.dispose();
      wrong.dispose();
      return { blocks: memoryStats("cpu").liveBlocks, heap: ops.heap_bytes() };
    };
    const before = round(20_000);
    const after = round(100_000);
    expect(after.blocks).toBeLessThanOrEqual(before.blocks);
    // The smallest leak, one optional's slot in one of these calls, would come to 1 MB.
    expect(after.heap - before.heap).toBeLessThan(400_000);
  });

  it.runIf(!minor)("sees each view as it is, whatever earlier calls had or did at the same address", () => {
    const x = cpu([
      [1, 2, 3],
      [4, 5, 6],
    ]);
    const views = [
      x,
      x.transpose(),
      x.reshape([3, 2]),
      x.slice(0, 1),
      x.slice(1, 1),
      x.bitcast("int16").slice(1, 0, 3),
    ];
    for (const view of views.flatMap((each) => Array(4).fill(each))) {
      const bytes = DTYPES.get(view.dtype).bytes;
      expect(ops.describe_and_turn(view)).toEqual([
        ...view.shape,
        ...view.strides,
        view.byteOffset / bytes,
        bytes,
      ]);
    }
  });

  it("frees results that are never disposed", () => {
    const model = cpu([1]);
    for (let i = 0; i < 200; i++) ops.allocate(model, 2 ** 20);
    const { liveBytes, peakBytes } = memoryStats("cpu");
    expect(peakBytes).toBeGreaterThan(2 ** 22);
    expect(liveBytes).toBeLessThan(150 * 2 ** 22);
  });
});
