import { linear, matmul, type Activation } from "node-kernels/ops";
import {
  differential,
  emptyView,
  times,
  VIEWS,
  type Case,
  type Input,
  type Random,
} from "./differential/index.js";

const DTYPES = ["float32", "float16", "bfloat16"] as const;
const PATHS = ["auto", "portable"] as const;
const SIZES = [1, 2, 7, 8, 17, 40, 64, 72, 136];

/** PyTorch works in float64 and rounds once, so a result may be off by one rounding and by the sum's own error. */
const LIMITS = {
  float32: { atol: 2e-5, rtol: 1e-5 },
  float16: { atol: 1e-4, rtol: 2 ** -10 },
  bfloat16: { atol: 1e-4, rtol: 2 ** -7 },
};

const FUNCTIONS: Record<Activation, string> = {
  relu: "F.relu(%)",
  gelu: "F.gelu(%)",
  geluTanh: "F.gelu(%, approximate='tanh')",
  silu: "F.silu(%)",
  sigmoid: "torch.sigmoid(%)",
};

const viewFor = (random: Random) => (random.int(0, 1) ? "contiguous" : random.pick(VIEWS));

function product(random: Random, a: number[], b: number[], extra: Partial<Input> = {}): Case {
  const [dtype, path] = [random.pick(DTYPES), random.pick(PATHS)];
  const input = (shape: number[]): Input => ({
    shape,
    dtype,
    view: viewFor(random),
    range: [-1, 1],
    ...extra,
  });
  return {
    inputs: { a: input(a), b: input(b) },
    torch: "(a.double() @ b.double()).to(a.dtype)",
    run: ({ a, b }) => matmul(a!, b!, { path }),
    ...LIMITS[dtype],
  };
}

function layer(random: Random, leading: number[], outputs: number, depth: number, inPlace = false): Case {
  const [dtype, path, outView] = [random.pick(DTYPES), random.pick(PATHS), viewFor(random)];
  const input = (...shape: number[]): Input => ({ shape, dtype, view: viewFor(random), range: [-1, 1] });
  const activation = random.pick([undefined, ...(Object.keys(FUNCTIONS) as Activation[])]);
  const shape = [...leading, outputs];
  const outType = random.pick([dtype, dtype, "float32"] as const);
  const inputs: Record<string, Input> = { x: input(...leading, depth), weight: input(outputs, depth) };
  if (random.int(0, 1)) inputs.bias = input(outputs);
  if (random.int(0, 2) === 0) inputs.gate = input(outputs, depth);
  if (inputs.gate && random.int(0, 1)) inputs.gateBias = input(outputs);
  if (inPlace || random.int(0, 1))
    inputs.residual = { ...input(...shape.slice(inPlace ? 0 : random.pick([0, 0, 1]))), dtype: outType };

  const affine = (weight: string, bias: string) =>
    `F.linear(x.double(), ${weight}.double()${inputs[bias] ? `, ${bias}.double()` : ""})`;
  const activated = (value: string) => (activation ? FUNCTIONS[activation].replace("%", value) : value);
  const main = affine("weight", "bias");
  const value = inputs.gate ? `${activated(affine("gate", "gateBias"))} * ${main}` : activated(main);
  return {
    inputs,
    torch: `(${value}${inputs.residual ? " + residual" : ""}).to(torch.${outType})`,
    run({ x, weight, ...terms }, device) {
      const out = inPlace ? terms.residual : emptyView(shape, outType, device, outView);
      return linear(x!, weight!, { ...terms, activation, path, out });
    },
    ...LIMITS[outType],
    atol: LIMITS[dtype].atol * (inputs.gate ? 10 : 1),
  };
}

differential("matmul and linear", {
  matrices: (random) =>
    times(60, () => {
      const [rows, depth, columns] = random.shape(3, SIZES);
      return product(random, [rows!, depth!], [depth!, columns!]);
    }),

  "several blocks and slices": (random) => [
    product(random, [200, 264], [264, 136]),
    product(random, [3, 4200], [4200, 9]),
    product(random, [3, 4200], [4200, 9], { view: "transposed" }),
    layer(random, [197], 264, 300),
  ],

  "batches, broadcasts and vectors": (random) =>
    times(80, () => {
      const [rows, depth, columns] = random.shape(3, [1, 3, 8, 24]);
      const batch = random.shape(random.int(0, 4), [1, 2, 3]);
      const some = () => batch.map((size) => random.pick([1, size, size])).slice(random.pick([0, 0, 1, 4]));
      const a = random.int(0, 5) ? [...some(), rows!, depth!] : [depth!];
      return product(random, a, random.int(0, 5) ? [...some(), depth!, columns!] : [depth!]);
    }),

  "empty tensors": (random) => [
    ...times(6, () => product(random, [2, 9, 0], [0, 8])),
    product(random, [0, 8], [8, 8]),
    product(random, [0, 3, 8], [1, 8, 5]),
    product(random, [0], [0]),
    ...times(6, () => layer(random, [5], 8, 0)),
    layer(random, [0], 8, 8),
  ],

  "NaN and infinities": (random) =>
    times(20, () => {
      const depth = random.pick([5, 8, 20]);
      return product(random, [random.pick(SIZES), depth], [depth, random.pick(SIZES)], { specials: 0.02 });
    }),

  "shapes that do not fit": (random) => [
    product(random, [2, 3], [4, 2]),
    product(random, [3], [4]),
    product(random, [], [4]),
    product(random, [2, 3, 4], [3, 4, 3]),
  ],

  "out as a factor": (random) =>
    times(6, () => ({
      ...product(random, [72, 72], [72, 72]),
      run: ({ a, b }) => matmul(a!, b!, { out: a }),
    })),

  linear: (random) =>
    times(120, (index) => {
      const leading = [...random.shape(random.int(0, 2), [1, 2, 3]), random.pick([1, 5, 24, 70])];
      return layer(
        random,
        leading.slice(index % 10 ? 0 : 3),
        random.pick(SIZES),
        random.pick(SIZES),
        index % 5 === 1,
      );
    }),

  "activations over their whole range": () =>
    Object.entries(FUNCTIONS).map(([activation, expression]) => {
      const values = [...times(2001, (i) => (i - 1000) / 50), NaN, 100, -100, 1e30, -1e30];
      return {
        inputs: { x: { shape: [values.length, 1], values }, weight: { shape: [1, 1], values: [1] } },
        torch: `${expression.replace("%", "x.double()")}.float()`,
        run: ({ x, weight }) => linear(x!, weight!, { activation: activation as Activation }),
        atol: 3e-7,
        rtol: 5e-7,
      };
    }),
});
