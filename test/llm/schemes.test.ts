// Quantised safetensors checkpoints. Each is packed here one code at a time, as its library's documentation describes.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Tensor } from "../../lib/index.js";
import { readScheme } from "../../lib/llm/schemes/scheme.js";
import { dequantize } from "../../lib/ops/index.js";
import { describeEachDevice } from "../support/gpu.js";
import { tinyLlama } from "./models.js";

const LAYER = "layers.0.mlp.up_proj";
const [ROWS, COLUMNS] = [24, 128];

const table = (height: number, width: number, at: (i: number, j: number) => number) =>
  Array.from({ length: height }, (_, i) => Array.from({ length: width }, (_, j) => at(i, j)));
const transpose = (rows: number[][]) => table(rows[0].length, rows.length, (i, j) => rows[j][i]);
const tensor = (values, dtype: string) => Tensor.from(values, { dtype, device: "cpu" });

/** Packs each row into words, with the code at `order[i]` of each word's share in its i-th lowest bits. */
function pack(rows: number[][], bits: number, order = [...Array(32 / bits).keys()]) {
  return table(rows.length, Math.ceil(rows[0].length / order.length), (row, word) =>
    order.reduce((packed, from, i) => packed | (rows[row][word * order.length + from] << (bits * i)), 0),
  );
}

function open(quantization_config: object, parts: Record<string, Tensor>, changes = {}) {
  const stored = new Map(Object.entries(parts).map(([part, value]) => [`${LAYER}.${part}`, value]));
  return readScheme(
    { ...tinyLlama(changes), quantization_config },
    undefined,
    "model",
  )({
    location: "model",
    tensors: new Map(
      [...stored].map(([name, { shape, dtype }]) => [name, { shape, format: dtype, bytes: 0 }]),
    ),
    load: async (name) => stored.get(name).clone(),
  });
}

const compressed = (weights: object, others = {}) => ({
  quant_method: "compressed-tensors",
  config_groups: { group_0: { weights } },
  ...others,
});

/** A random matrix of integer codes. With `isShuffled`, its groups' columns are scattered, as by activation order. */
function randomMatrix(seed: number, bits: number, groupSize: number, isShuffled = false) {
  const numbers = fc.sample(fc.noBias(fc.nat(2 ** 20)), { seed, numRuns: 3 * ROWS * COLUMNS });
  const next = (limit: number) => numbers.pop() % limit;
  const groups = Math.ceil(COLUMNS / groupSize);
  const places = Array.from({ length: COLUMNS }, (_, column) =>
    isShuffled ? (column * 37) % COLUMNS : column,
  );
  const groupOf = places.map((place) => Math.floor(place / groupSize));
  const codes = table(ROWS, COLUMNS, () => next(2 ** bits));
  const zeros = table(ROWS, groups, () => next(2 ** bits));
  const scales = table(ROWS, groups, () => (1 + next(200)) / 1024);
  const values = (zeroAt = (row: number, group: number) => zeros[row][group]) =>
    table(ROWS, COLUMNS, (row, at) => (codes[row][at] - zeroAt(row, groupOf[at])) * scales[row][groupOf[at]]);
  return { codes, zeros, scales, groupOf, values };
}

function gptqParts({ codes, zeros, scales, groupOf }, bits: number, isVersion1: boolean) {
  const ones = isVersion1 ? pack([Array(32 / bits).fill(1)], bits)[0][0] : 0;
  return {
    qweight: tensor(transpose(pack(codes, bits)), "int32"),
    qzeros: tensor(
      pack(transpose(zeros), bits).map((row) => row.map((word) => (word - ones) | 0)),
      "int32",
    ),
    scales: tensor(transpose(scales), "float16"),
    g_idx: tensor(groupOf, "int32"),
  };
}

describeEachDevice("a packed matrix has exactly its values", (device) => {
  async function expectValues(weights, expected: number[][]) {
    const name = `${LAYER}.weight`;
    using matrix = await weights.load(name, device);
    using onCpu = matrix.to("cpu");
    const { format, bytes } = onCpu;
    expect([...weights.tensors]).toMatchObject([
      [name, { shape: [ROWS, COLUMNS], format, bytes: bytes.numel }],
    ]);
    using values = dequantize(matrix);
    expect(await values.toList()).toEqual(expected);

    // A rank of a split model takes some rows, or the columns from the start of a group on.
    const cut = async (dim: number, indices: number[]) =>
      dequantize(await weights.load(name, device, { dim, indices })).toList();
    expect(await cut(0, [3, 4, 9])).toEqual([3, 4, 9].map((row) => expected[row]));
    const first = weights.tensors.get(name).blockColumns;
    const columns = cut(1, [...Array(COLUMNS).keys()].slice(first));
    if (matrix.order) await expect(columns).rejects.toThrow("activation order");
    else expect(await columns).toEqual(expected.map((row) => row.slice(first)));
  }
  const forAll = (
    check: (seed: number, bits: number, groupSize: number, ...flags: boolean[]) => Promise<void>,
  ) => {
    const sizes = [fc.constantFrom(4, 8), fc.constantFrom(32, 96, COLUMNS)];
    return fc.assert(fc.asyncProperty(fc.nat(), ...sizes, fc.boolean(), fc.boolean(), check), {
      seed: 1,
      numRuns: 16,
    });
  };

  test("in AWQ", () =>
    forAll(async (seed, _, group_size) => {
      const { codes, zeros, scales, values } = randomMatrix(seed, 4, group_size);
      const packed = (rows) => tensor(pack(transpose(rows), 4, [0, 2, 4, 6, 1, 3, 5, 7]), "int32");
      const parts = {
        qweight: packed(codes),
        qzeros: packed(zeros),
        scales: tensor(transpose(scales), "float16"),
      };
      await expectValues(
        open({ quant_method: "awq", bits: 4, group_size, version: "GEMM" }, parts),
        values(),
      );
    }));

  test("in GPTQ", () =>
    forAll(async (seed, bits, group_size, isShuffled, isVersion1) => {
      const matrix = randomMatrix(seed, bits, group_size, isShuffled);
      const config = {
        quant_method: "gptq",
        bits,
        group_size,
        checkpoint_format: isVersion1 ? "gptq" : "gptq_v2",
      };
      await expectValues(open(config, gptqParts(matrix, bits, isVersion1)), matrix.values());
    }));

  test("in compressed-tensors", () =>
    forAll(async (seed, bits, group_size, isShuffled, symmetric) => {
      const { codes, zeros, scales, groupOf, values } = randomMatrix(seed, bits, group_size, isShuffled);
      const parts = {
        weight_packed: tensor(pack(codes, bits), "int32"),
        weight_scale: tensor(scales, "bfloat16"),
        weight_shape: tensor([ROWS, COLUMNS], "int64"),
        ...(isShuffled && { weight_g_idx: tensor(groupOf, "int32") }),
        ...(!symmetric && { weight_zero_point: tensor(transpose(pack(transpose(zeros), bits)), "int32") }),
      };
      const weights = open(compressed({ type: "int", num_bits: bits, group_size, symmetric }), parts);
      await expectValues(weights, symmetric ? values(() => 2 ** (bits - 1)) : values());
    }));

  test.each([
    ["the whole matrix", { quant_method: "fp8" }, "weight_scale", [ROWS, COLUMNS]],
    [
      "each row",
      compressed({ type: "float", num_bits: 8, strategy: "channel" }),
      "weight_scale",
      [1, COLUMNS],
    ],
    [
      "blocks that overhang",
      { quant_method: "fp8", weight_block_size: [16, 96] },
      "weight_scale_inv",
      [16, 96],
    ],
  ])("in FP8 with a scale for %s", async (_, config, part, [height, width]) => {
    const codes = table(ROWS, COLUMNS, (row, column) => ((row * 5 + column * 3) % 31) - 15);
    const scales = table(
      Math.ceil(ROWS / height),
      Math.ceil(COLUMNS / width),
      (i, j) => (1 + i + 30 * j) / 64,
    );
    const parts = {
      weight: tensor(codes, "float8_e4m3fn"),
      [part]: tensor(height === ROWS ? scales[0][0] : scales, "float32"),
      input_scale: tensor(1, "float32"),
    };
    const scaleAt = (row, column) => scales[Math.floor(row / height)][Math.floor(column / width)];
    await expectValues(
      open(config, parts),
      table(ROWS, COLUMNS, (i, j) => codes[i][j] * scaleAt(i, j)),
    );
  });
});

describe("a GPTQ layer", () => {
  const config = { quant_method: "gptq", bits: 4, group_size: 32 };
  const withParts = (parts, changes = {}) =>
    open(config, { ...gptqParts(randomMatrix(1, 4, 32), 4, true), ...parts }, changes);
  const load = (weights) => weights.load(`${LAYER}.weight`, "cpu");
  const bias = (value: number) => ({ bias: tensor(Array(ROWS).fill(value), "float16") });

  test("hides a bias that the model lacks, provided that it is zero", async () => {
    expect(withParts(bias(1), { mlp_bias: true }).tensors.has(`${LAYER}.bias`)).toBe(true);
    expect(withParts(bias(0)).tensors.has(`${LAYER}.bias`)).toBe(false);
    (await load(withParts(bias(0)))).dispose();
    await expect(load(withParts(bias(1)))).rejects.toThrow(/no place for a bias/);
  });

  test("is refused if its tensors disagree", async () => {
    expect(() => withParts({ scales: tensor([[1]], "float16") })).toThrow(/scales" as float16 \[1, 1\]/);
    expect(() => withParts({ weight_global_scale: tensor(1, "float32") })).toThrow(/weight_global_scale/);
    const g_idx = tensor(Array(COLUMNS).fill(1), "int32");
    await expect(load(withParts({ g_idx }))).rejects.toThrow(/32 columns in each group/);
  });
});

test.each([
  [/"bitsandbytes"/, { quantization_config: { quant_method: "bitsandbytes" } }],
  [/"hqq"/, { text_config: { quantization_config: { quant_method: "hqq" } } }],
  [/"mlx"/, { quantization: { bits: 4 }, quantization_config: { bits: 4 } }],
  [/"nvfp4"/, {}, { quantization: { quant_algo: "NVFP4" } }],
  [/"bits".*3/, { quantization_config: { quant_method: "gptq", bits: 3 } }],
  [/marlin/, { quantization_config: { quant_method: "gptq", bits: 4, checkpoint_format: "marlin" } }],
  [/gemv/, { quantization_config: { quant_method: "awq", version: "gemv" } }],
  [/nvfp4-pack-quantized/, { quantization_config: compressed({}, { format: "nvfp4-pack-quantized" }) }],
  [/SpinQuant/, { quantization_config: compressed(null, { transform_config: { config_groups: {} } }) }],
])("an unknown scheme is refused by name: %s", (message, config, hfQuantConfig = undefined) => {
  expect(() => readScheme(config, hfQuantConfig, "model")).toThrow(
    expect.objectContaining({ code: "UNSUPPORTED_MODEL", message: expect.stringMatching(message) }),
  );
});

test("hf_quant_config.json may name FP8, or quantise no weights", () => {
  const schemeOf = (quant_algo) =>
    readScheme({}, { quantization: { quant_algo, kv_cache_quant_algo: "FP8" } }, "model");
  expect(schemeOf("FP8")).toBeTypeOf("function");
  expect(schemeOf(null)).toBeUndefined();
  expect(readScheme({ quantization_config: null }, undefined, "model")).toBeUndefined();
});

test("zero points or scales that would have to be guessed are refused", () => {
  const packed = { weight_packed: tensor([[0, 0, 0, 0]], "int32"), weight_scale: tensor([[1]], "float32") };
  const asymmetric = compressed({ type: "int", num_bits: 4, symmetric: false });
  expect(() => open(asymmetric, packed)).toThrow(/no tensor .*weight_zero_point/);
  // One scale for each of Q, K and V does not say where they begin.
  const fused = {
    weight: tensor(
      table(6, 32, () => 1),
      "float8_e4m3fn",
    ),
    weight_scale: tensor([1, 2, 3], "float32"),
  };
  expect(() => open({ quant_method: "fp8" }, fused)).toThrow(/weight_scale" as float32 \[3\]/);
});
