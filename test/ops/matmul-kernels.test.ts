/** Each GPU kernel and tiling against the CPU's products, which matmul.test.ts compares with PyTorch's. */
import { captureGraph, devices, scope, Tensor, type DType } from "node-kernels";
import { linear, matmul, type LinearOptions } from "node-kernels/ops";
import { describe, expect, test } from "vitest";
import { flavourOf } from "../../lib/runtime/device/builtin-code.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { ForcedTiling, TILINGS, type Tiling } from "../support/matmul-tilings.js";
import { Random } from "./differential/inputs.js";

const GPU = "cuda:0";
const ROUNDING = { float32: 2 ** -18, float16: 2 ** -10, bfloat16: 2 ** -7 };
type Float = keyof typeof ROUNDING;
/** Tensor cores truncate as they add, which a float32 result shows. */
const TRUNCATION = 2 ** -15;
const PADDING = 7;

/** Random values in a view whose lines are aligned and have `PADDING` between them. */
function padded(shape: number[], dtype: DType, transposed = false, scale = 1) {
  const stored = transposed ? [...shape.slice(0, -2), shape.at(-1)!, shape.at(-2)!] : shape;
  const length = stored.at(-1)!;
  const whole = Tensor.empty([...stored.slice(0, -1), Math.ceil(length / 8) * 8 + 8], { dtype, device: GPU });
  const lines = whole.fill(PADDING * scale).slice(-1, 0, length);
  lines.copyFrom(Tensor.randn(stored, { dtype, device: GPU, seed: length }));
  return { view: transposed ? lines.transpose() : lines, gaps: whole.slice(-1, length) };
}

async function expectClose(
  actual: Tensor,
  expected: Tensor,
  slack: number,
  rounding = ROUNDING[actual.dtype as Float],
): Promise<void> {
  const [ours, theirs] = (await Promise.all([actual.toArray(), expected.toArray()])) as Float32Array[];
  const wrong: number[] = [];
  theirs!.forEach(
    (value, i) =>
      ours![i] === value ||
      Math.abs(ours![i]! - value) <= slack + rounding * Math.abs(value) ||
      wrong.push(i),
  );
  if (wrong.length === 0) return;
  const [first, columns] = [wrong[0]!, actual.shape.at(-1)!];
  const place = `row ${Math.floor(first / columns)}, column ${first % columns}`;
  throw new Error(
    `${wrong.length} of ${ours!.length} differ, first ${place}: ${ours![first]}, not ${theirs![first]}`,
  );
}

const onCpu = (tensor: Tensor) => tensor.to("cpu");

function dtypesOf({ family }: Tiling): Float[] {
  const hasBfloat16 = flavourOf(0).sm >= 80;
  if (family === "scalar" || family === "dots") return hasBfloat16 ? ["float32"] : ["float32", "bfloat16"];
  return hasBfloat16 ? ["float16", "bfloat16"] : ["float16"];
}

/** One product with ragged edges. Its `index` sets which factors are transposed, and whether it is a layer. */
function caseFor(tiling: Tiling, index: number, random: Random) {
  const dtype = random.pick(dtypesOf(tiling));
  const isDots = tiling.family === "dots";
  const isPersistent = tiling.family === "persistent";
  const { panels = 1, paired = false } = tiling;
  // Only tiles of one or two whole pieces can be transposed, and a step of several panels takes no batch.
  const turns = (size: number) => panels === 1 && (isPersistent || size === 64 || size === 128);
  const transposes = [
    turns(tiling.rows) && index % 2 === 1,
    turns(tiling.columns) && !paired && index % 4 >= 2,
  ] as const;
  const isLayer = index % 8 >= 4 || panels > 1;
  // A transposed factor is read in place only if its lines are whole chunks.
  const unit = transposes[0] ? 8 : 1;
  const rows = paired
    ? tiling.rows + unit * random.int(1, tiling.rows / unit)
    : unit * random.int(1, ((isPersistent ? 5 : 2.5) * tiling.rows) / unit);
  const columns = isPersistent || random.int(0, 2) ? 8 * random.int(1, 70) : random.int(2, 300);
  const wholeDepth = Math.max(64 * panels * tiling.splits, random.pick([64, 384, 896, 1344]));
  const depth = isDots
    ? random.pick([8, 1024, 2504])
    : wholeDepth - (panels > 1 ? 0 : random.pick([0, 0, 8, 27]));
  const takesAnyWidth = tiling.family === "clustered" && panels === 1 && !transposes[1];
  const takesGate = isDots || tiling.columns % (takesAnyWidth ? 16 : 128) === 0;
  const outType = isLayer ? random.pick([dtype, "float32"] as const) : dtype;
  const activation = random.pick([undefined, "relu", "gelu", "silu"] as const);
  const terms = ["bias", "residual", ...(takesGate ? ["gate"] : [])].filter(() => random.int(0, 1));
  const label = JSON.stringify([
    tiling,
    dtype,
    rows,
    columns,
    depth,
    transposes,
    isLayer && [activation, terms, outType],
  ]);

  async function check() {
    const batch = isLayer ? [] : [2, 2];
    const x = padded([...(isLayer ? [] : [2, 1]), rows, depth], dtype, transposes[0], NaN).view;
    const weight = padded([...(isLayer ? [] : [2]), columns, depth], dtype, transposes[1], NaN).view;
    const options: Record<string, Tensor> = {};
    if (terms.includes("bias")) options.bias = padded([columns], dtype).view;
    if (terms.includes("residual")) options.residual = padded([rows, columns], outType).view;
    if (terms.includes("gate") && isLayer) {
      options.gate = padded([columns + 8, depth], dtype, transposes[1], NaN).view.slice(0, 8);
      if (options.bias) options.gateBias = padded([columns + 8], dtype).view.slice(0, 8);
    }
    const run = (place: (tensor: Tensor) => Tensor, extra: LinearOptions) => {
      if (!isLayer) return matmul(place(x), place(weight).transpose(), extra);
      const placed = Object.fromEntries(
        Object.entries(options).map(([name, tensor]) => [name, place(tensor)]),
      );
      return linear(place(x), place(weight), { ...placed, activation, ...extra });
    };
    const { view: out, gaps } = padded([...batch, rows, columns], outType);
    run((tensor) => tensor, { path: new ForcedTiling(tiling) as never, out });
    await expectClose(
      out,
      run(onCpu, { out: onCpu(out) }),
      depth * (options.gate ? 1e-4 : 2e-6),
      outType === dtype ? undefined : TRUNCATION,
    );
    // By now the weights are constant. The second call also adds to the residual in place.
    const again = run((tensor) => tensor, {
      path: new ForcedTiling(tiling, true) as never,
      out: (isLayer && options.residual) || out.clone().fill(0),
    });
    const bytesOf = async (tensor: Tensor) => Buffer.from(((await tensor.toArray()) as Float32Array).buffer);
    if (!(await bytesOf(out)).equals(await bytesOf(again))) throw new Error("a second call gave other bits");
    if (((await gaps.toArray()) as Float32Array).some((value) => value !== PADDING))
      throw new Error("it wrote outside `out`");
  }
  return { label, check };
}

describeGpu("matmul kernels", () => {
  test.for(Object.entries(TILINGS))("every tiling of %s", async ([family, all], { skip }) => {
    skip(["persistent", "clustered"].includes(family) && flavourOf(0).sm !== 90, "it needs Hopper");
    const tilings = all.filter(({ splits }) => splits <= 8);
    const random = new Random(1);
    const failures: string[] = [];
    const rounds = Math.ceil(48 / tilings.length);
    for (const [position, tiling] of tilings.entries()) {
      for (let round = 0; round < rounds; round++) {
        const { label, check } = caseFor(tiling, position * rounds + round + (position >> 3), random);
        await scope(check).catch((error) => failures.push(`${label}: ${error.message}`));
      }
    }
    expect(failures.slice(0, 12), `${failures.length} failed`).toEqual([]);
  });

  describe.each(["auto", "portable"] as const)("on the path %s", (path) => {
    // Blocks then take several tiles each, and the last band of tiles is short.
    test.each([
      [4500, 2056, 72],
      [300, 40000, 64],
      [3, 40001, 200],
    ])("%i rows by %i columns, %i deep", (rows, columns, depth) =>
      scope(async () => {
        const random = (...shape: number[]) => Tensor.randn(shape, { dtype: "float16", device: GPU });
        const [x, weight, residual] = [random(rows, depth), random(columns, depth), random(columns)];
        const expected = linear(onCpu(x), onCpu(weight), { residual: onCpu(residual) });
        await expectClose(linear(x, weight, { residual, path }), expected, 1e-3);
      }),
    );

    test.each([1, 40, 1024])("a graph replays a chain of layers on %i rows, each reading the last", (rows) =>
      scope(async () => {
        const size = 1024;
        // Moves each element one column along, so any stale read shows.
        const shift = new Float32Array(size * size);
        for (let i = 0; i < size; i++) shift[((i + 1) % size) * size + i] = 1;
        const weight = Tensor.from(shift, { shape: [size, size], dtype: "float16", device: GPU });
        const x = Tensor.zeros([rows, size], { dtype: "float16", device: GPU });
        const out = x.clone();
        using graph = captureGraph(() => {
          let value: Tensor = x;
          for (let i = 0; i < 15; i++) {
            using previous = i > 0 ? value : undefined;
            value = linear(previous ?? x, weight, { path });
          }
          linear(value, weight, { out, path });
        });
        for (const seed of [1, 2]) {
          x.copyFrom(Tensor.randn([rows, size], { dtype: "float16", device: GPU, seed }));
          graph.replay();
          await expectClose(out.slice(1, 16), x.slice(1, 0, size - 16), 0);
        }
      }),
    );

    test.for(["float16", "float32"] as const)(
      "%s factors and results of over 2^31 elements",
      (dtype, { skip }) =>
        scope(async () => {
          skip(devices()[0]!.totalMemory < 30 * 2 ** 30, "it needs 30 GiB");
          const [rows, size] = [2 ** 25 + 200, 64];
          const tall = Tensor.zeros([rows, size], { dtype, device: GPU });
          const square = Tensor.randn([size, size], { dtype, device: GPU });
          const end = tall.slice(0, rows - 100).copyFrom(Tensor.randn([100, size], { dtype, device: GPU }));
          const expected = linear(onCpu(end), onCpu(square));
          const out = linear(tall, square, { path });
          await expectClose(out.slice(0, rows - 100), expected, 1e-3);
          const wide = linear(square, tall, { path, out: out.reshape([size, rows]) });
          await expectClose(wide.slice(1, rows - 100).transpose(), expected, 1e-3);
        }),
    );
  });
});

describeEachDevice("matmul and linear", (device) => {
  const zeros = (...shape: number[]) => Tensor.zeros(shape, { device });

  test("errors name the argument and both shapes", () => {
    const [x, weight] = [zeros(2, 3), zeros(4, 3)];
    expect(() => matmul(x, weight)).toThrow("cannot multiply [2, 3] by [4, 3]");
    expect(() => matmul(zeros(2, 1, 1), zeros(3, 1, 1))).toThrow("batch sizes 2 and 3");
    expect(() => linear(x, zeros(3, 4))).toThrow(/"weight".*\[2, 3\].*\[3, 4\]/);
    expect(() => linear(x, weight, { bias: zeros(3) })).toThrow(/"bias".*\[4\].*\[3\]/);
    expect(() => linear(x, weight, { gate: zeros(5, 3) })).toThrow(/"gate".*\[4, 3\].*\[5, 3\]/);
    expect(() => linear(x, weight, { residual: zeros(3, 4) })).toThrow(/"residual".*\[2, 4\].*\[3, 4\]/);
    expect(() => linear(x, weight, { gateBias: zeros(4) })).toThrow("no gate");
    expect(() => linear(x, weight, { activation: "swish" as never })).toThrow("relu, gelu");
    expect(() => linear(x.to("float16"), weight)).toThrow(/"weight".*float16.*float32/);
    expect(() => linear(x, weight, { residual: zeros(4).to("float16") })).toThrow(
      /"residual".*float32.*float16/,
    );
    expect(() => linear(x, weight, { out: zeros(2, 4).to("float16") })).toThrow(/out.*float32.*float16/);
    expect(() => linear(x.to("int32"), weight.to("int32"))).toThrow(/float32.*int32/);
    expect(() => linear(x, weight, { path: "fast" as never })).toThrow('"auto" or "portable"');
  });

  test("a dimension of 2^31 is refused", () => {
    const long = zeros(1).expand([2 ** 31]);
    expect(() => matmul(long, long)).toThrow("Split the tensor");
  });

  test.each(["float32", "float16"] as const)("expanded %s factors repeat their elements", async (dtype) => {
    const row = Tensor.from([1, 2, 3, 4, 5, 6, 7, 8], { dtype, device });
    const product = matmul(row.expand([3, 8]), row.unsqueeze(1).expand([2, 8, 8]));
    expect([...(await product.toArray())]).toEqual(Array(48).fill(204));
    const scaled = linear(row.unsqueeze(1).expand([8, 8]), row.expand([1, 8]));
    expect([...(await scaled.toArray())]).toEqual([36, 72, 108, 144, 180, 216, 252, 288]);
  });

  test("float32 keeps all of its bits", async () => {
    const x = zeros(200, 64).fill(1 + 2 ** -23);
    const weight = zeros(136, 64);
    weight.select(1, 5).fill(1);
    expect(new Set((await linear(x, weight).toArray()) as Float32Array)).toEqual(new Set([1 + 2 ** -23]));
  });
});
