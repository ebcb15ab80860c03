import type { DType } from "node-kernels";
import * as ops from "node-kernels/ops";
import { differential, emptyView, EXACT, FLOATS, INTEGERS, times, VIEWS } from "./differential/index.js";
import type { Case, Input, Random } from "./differential/index.js";

const NUMERIC = [...FLOATS, ...INTEGERS];
const ALL: DType[] = [...NUMERIC, "bool"];
const inPython = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
const words = (text: string) => text.split(" ");

/** An operand that broadcasts to `shape`. */
function operand(random: Random, shape: number[], dtype: DType, more?: Partial<Input>): Input {
  const own = shape.slice(random.pick([0, 0, 0, 1, 4])).map((size) => (random.next() < 0.2 ? 1 : size));
  return { shape: own, dtype, view: random.pick(VIEWS), specials: 0.15, ...more };
}

const anyShape = (random: Random) => random.shape(random.int(0, 4), [0, 1, 2, 3, 3, 4, 5, 8, 8, 17, 32]);

function unaryCases(random: Random, names: string, dtypes: DType[], limits = {}, module = "torch"): Case[] {
  return words(names).flatMap((name) =>
    dtypes.map((dtype) => ({
      inputs: { x: { shape: [3, 67], dtype, view: random.pick(VIEWS), specials: 0.1 } },
      torch: `${module}.${inPython(name)}(x)`,
      run: ({ x }) => ops[name](x),
      ...limits,
    })),
  );
}

/** Each dtype with itself, then with another. */
function binaryCases(random: Random, names: string, dtypes: DType[], limits = {}): Case[] {
  return words(names).flatMap((name) =>
    [...dtypes.map((dtype) => [dtype, dtype]), ...dtypes.map((dtype) => [dtype, random.pick(dtypes)])].map(
      ([first, second]) => {
        const shape = [...random.shape(random.int(0, 2)), random.pick([7, 16, 40])];
        return {
          inputs: { a: operand(random, shape, first), b: operand(random, shape, second) },
          torch: `torch.${inPython(name)}(a, b)`,
          run: ({ a, b }) => ops[name](a, b),
          ...limits,
        };
      },
    ),
  );
}

/** Magnitudes from the subnormal to the largest, of both signs, with extra ones near 1. */
function wideRange(random: Random, dtype: DType): Input {
  const [least, most] = dtype === "float32" ? [-149, 128] : [-1074, 1024];
  const magnitude = () => 2 ** random.pick([least + random.next() * (most - least), random.next() * 16 - 6]);
  const values = [
    0,
    -0,
    1,
    -1,
    Infinity,
    -Infinity,
    NaN,
    ...times(2000, () => random.pick([1, -1]) * magnitude()),
  ];
  return { shape: [values.length], dtype, values };
}

/** About four units in the last place. */
const TIGHT = { float32: { atol: 3e-45, rtol: 5e-7 }, float64: { atol: 1e-323, rtol: 1e-15 } };
const SPECIAL_VALUES = [0, -0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 1e30, -1e30, Infinity, -Infinity, NaN];

differential("elementwise ops", {
  "exact functions": (random) => [
    ...unaryCases(random, "neg abs floor ceil trunc round square relu", NUMERIC, EXACT),
    ...unaryCases(random, "sign isnan isinf isfinite logicalNot", ALL, EXACT),
    ...unaryCases(random, "bitwiseNot", [...INTEGERS, "bool", "float32"]),
    ...unaryCases(random, "neg floor relu", ["bool"]),
  ],
  functions: (random) =>
    unaryCases(
      random,
      "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf sigmoid",
      [...FLOATS, "int16"],
    ),
  "functions, to a few units in the last place": (random) =>
    words("exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf").flatMap((name) =>
      (["float32", "float64"] as const).map((dtype) => ({
        inputs: { x: wideRange(random, dtype) },
        torch: `torch.${name}(x.double()).to(x.dtype)`,
        run: ({ x }) => ops[name](x),
        ...TIGHT[dtype],
        // Past 2^40, an angle is reduced with an absolute error rather than a relative one.
        ...(dtype === "float64" && /sin|cos|tan$/.test(name) && { rtol: 1e-11 }),
      })),
    ),
  activations: (random) => [
    ...unaryCases(random, "silu elu softplus leakyRelu", FLOATS, {}, "F"),
    ...FLOATS.flatMap((dtype) =>
      (
        [
          ["gelu(x.double()).to(x.dtype)", (x) => ops.gelu(x)],
          ['gelu(x, approximate="tanh")', (x) => ops.gelu(x, { approximate: "tanh" })],
          ["elu(x, 0.5)", (x) => ops.elu(x, { alpha: 0.5 })],
          ["softplus(x, 2, 5)", (x) => ops.softplus(x, { beta: 2, threshold: 5 })],
          ["leaky_relu(x, 0.2)", (x) => ops.leakyRelu(x, { negativeSlope: 0.2 })],
        ] as const
      ).map(([torch, run]) => ({
        inputs: { x: { shape: [500], dtype, range: [-12, 12] } },
        torch: `F.${torch}`,
        run: ({ x }) => run(x),
        ...(dtype === "float64" && { atol: 2e-15, rtol: 1e-14 }),
      })),
    ),
  ],
  arithmetic: (random) => [
    ...binaryCases(random, "add mul div", ALL),
    ...binaryCases(random, "sub", NUMERIC),
    ...binaryCases(random, "maximum minimum", ALL, EXACT),
  ],
  "comparisons and logic": (random) => [
    ...binaryCases(random, "eq ne lt le gt ge", ALL).filter((_, i) => i % 3 === 0),
    ...binaryCases(random, "logicalAnd logicalOr logicalXor", ["bool", "int64", "float16"]),
    ...binaryCases(random, "bitwiseAnd bitwiseOr bitwiseXor", ["bool", "int8", "uint8", "int64"]),
  ],
  "division with a remainder, and powers": (random) => [
    ...binaryCases(random, "fmod remainder pow", FLOATS),
    ...binaryCases(random, "floorDivide", ["float32", "float64"]),
    ...words("fmod remainder floorDivide pow").flatMap((name) => [
      ...INTEGERS.map((dtype) => {
        const divisors = [1, 2, 3, 7, 100, ...(dtype === "uint8" ? [] : [-1, -2, -7])];
        return {
          inputs: { a: { shape: [200, 1], dtype }, b: { shape: [divisors.length], dtype, values: divisors } },
          torch: `torch.${inPython(name)}(a, b)`,
          run: ({ a, b }) => ops[name](a, b),
        };
      }),
      ...(["float32", "float64"] as const).map((dtype) => ({
        inputs: {
          a: { shape: [SPECIAL_VALUES.length, 1], dtype, values: SPECIAL_VALUES },
          b: { shape: [SPECIAL_VALUES.length], dtype, values: SPECIAL_VALUES },
        },
        torch: `torch.${inPython(name)}(a, b)`,
        run: ({ a, b }) => ops[name](a, b),
        ...TIGHT[dtype],
      })),
    ]),
  ],
  "numbers as operands": (random) =>
    times(60, () => {
      const name = random.pick(words("add mul div eq lt"));
      const number = random.pick([0, 3, -2, 100, 0.5, -2.25, 1e20, true, 7n]);
      const python = number === true ? "True" : String(number).replace(/0{20}/, "e20");
      // PyTorch wraps a number that it compares with, where these ops refuse it.
      const wraps = (it: DType) => it === "uint8" && number === -2 && ["eq", "lt"].includes(name);
      const dtype = random.pick(ALL.filter((it) => (it !== "float16" || number !== 1e20) && !wraps(it)));
      const inputs = { x: { shape: random.pick([[], [9], [2, 8]]), dtype } };
      return name === "add" && random.next() < 0.5
        ? { inputs, torch: `torch.add(${python}, x)`, run: ({ x }) => ops.add(number, x) }
        : { inputs, torch: `torch.${name}(x, ${python})`, run: ({ x }) => ops[name](x, number) };
    }),
  "where and clamp": (random) =>
    times(12, () => {
      const shape = anyShape(random);
      const [x, y, z] = times(3, () => operand(random, shape, random.pick(NUMERIC)));
      const c = operand(random, shape, "bool");
      return [
        { inputs: { c, x, y }, torch: "torch.where(c, x, y)", run: ({ c, x, y }) => ops.where(c, x, y) },
        { inputs: { c, x }, torch: "torch.where(c, x, -0.5)", run: ({ c, x }) => ops.where(c, x, -0.5) },
        { inputs: { c }, torch: "torch.where(c, 1, 0)", run: ({ c }) => ops.where(c, 1, 0) },
        { inputs: { x, y, z }, torch: "x.clamp(y, z)", run: ({ x, y, z }) => ops.clamp(x, y, z) },
        { inputs: { x }, torch: "x.clamp(1, 2.5)", run: ({ x }) => ops.clamp(x, 1, 2.5) },
        { inputs: { x }, torch: "x.clamp(None, 2)", run: ({ x }) => ops.clamp(x, null, 2) },
      ].map((item) => ({ ...item, ...EXACT }));
    }).flat(),
  "shapes, views and out": (random) =>
    times(120, () => {
      const [shape, dtype, view] = [anyShape(random), random.pick(ALL), random.pick(VIEWS)];
      return {
        inputs: { a: { shape, dtype, view: random.pick(VIEWS) }, b: operand(random, shape, dtype) },
        torch: "a * b",
        run: ({ a, b }, device) => ops.mul(a, b, { out: emptyView(shape, dtype, device, view) }),
        ...EXACT,
      };
    }),
  "long rows, ragged rows and tiles": (random) =>
    [[20_011], [5, 131], [3, 2, 517], [128, 192], [3, 64, 128], [40, 64], [64, 3, 64]].flatMap((shape) =>
      (["uint8", "bfloat16", "float32", "int64"] as const).flatMap((dtype) =>
        (["contiguous", "offset", "transposed"] as const).map((view) => ({
          inputs: { a: { shape, dtype, view: "transposed" }, b: operand(random, shape, dtype) },
          torch: "a + b",
          run: ({ a, b }, device) => ops.add(a, b, { out: emptyView(shape, dtype, device, view) }),
          ...EXACT,
        })),
      ),
    ),
  "fused chains": (random) => {
    const gate = ops.fuse((x, g) => ops.mul(ops.silu(ops.add(ops.mul(x, g), 1)), x));
    const mask = ops.fuse((x, limit) =>
      ops.where(ops.lt(x, limit), ops.mul(x, 3), x.to("int8")).to("float16"),
    );
    return [
      ...FLOATS.map((dtype) => ({
        inputs: { x: { shape: [40, 300], dtype }, g: { shape: [300], dtype } },
        torch: "(F.silu(x.double() * g + 1) * x).to(x.dtype)",
        run: ({ x, g }) => gate(x, g),
      })),
      ...NUMERIC.map((dtype) => ({
        inputs: { x: { shape: [5, 33], dtype, view: random.pick(VIEWS) } },
        torch: "torch.where(x < 2, x * 3, x.to(torch.int8)).half()",
        run: ({ x }) => mask(x, 2),
        ...(dtype === "bfloat16" && { rtol: 2 ** -8 }),
      })),
    ];
  },
  "cat and stack": (random) =>
    times(120, (index) => {
      const name = random.pick(["cat", "stack"]);
      const shape = random.shape(random.int(0, 3), [0, 1, 2, 3, 4, 8, 16, 37]);
      const dim = random.int(-shape.length - 1, shape.length);
      // Most cases take the path for contiguous tensors of one dtype.
      const [dtype, isMixed] = [random.pick(ALL), index % 3 === 0];
      const parts = times(random.pick([1, 2, 3, 20]), () => ({
        shape: shape.map((size, i) =>
          name === "cat" && (i - dim) % shape.length === 0 ? random.int(0, 9) : size,
        ),
        dtype: isMixed ? random.pick(ALL) : dtype,
        view: random.pick(isMixed ? VIEWS : (["contiguous", "contiguous", "offset"] as const)),
      }));
      const inputs = Object.fromEntries(parts.map((part, i) => [`x${i}`, part]));
      return {
        inputs,
        torch: `torch.${name}([${Object.keys(inputs).join()}], ${dim})`,
        run: (tensors) => ops[name](Object.values(tensors), dim),
        ...EXACT,
      };
    }),
  arange: () => [
    ...[[5], [0], [2, 300], [10, -7, -3], [0, 1, 0.125], [0.5, 900], [3, 3], [1, 0], [0, 1, 0]].map(
      (bounds) => ({
        inputs: {},
        torch: `torch.arange(${bounds.join()})`,
        run: (_, device) => ops.arange(...bounds, { device }),
      }),
    ),
    ...NUMERIC.map((dtype) => ({
      inputs: {},
      torch: `torch.arange(3, 120, 2, dtype=torch.${dtype})`,
      run: (_, device) => ops.arange(3, 120, 2, { dtype, device }),
    })),
  ],
});
