import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { beforeEach, describe, expect, it } from "vitest";
import { packageRoot } from "../../lib/toolchain/declaration.js";
import { includeDirectories } from "../support/native.js";
import {
  buildTorchFixture,
  CLASSIC_VARIANT,
  cpu,
  error,
  loadFixture,
  stableVariant,
  torchFolder,
} from "./helpers.js";

const dimension = fc.integer({ min: -3, max: 2 });
const index = fc.integer({ min: -4, max: 4 });
const shape = fc.array(fc.constantFrom(-1, 1, 2, 3, 4, 6, 12), { minLength: 1, maxLength: 4 });
const sizes = fc.array(fc.integer({ min: 0, max: 4 }), { maxLength: 3 });
const distinctDimensions = fc.uniqueArray(fc.nat(2), { maxLength: 2 });
const none = fc.constant([]);

const STEPS = {
  transpose: fc.tuple(dimension, dimension),
  narrow: fc.tuple(dimension, index, fc.nat(3)),
  slice: fc.tuple(dimension, index, fc.integer({ min: -2, max: 9 }), fc.integer({ min: 1, max: 2 })),
  select: fc.tuple(dimension, index),
  squeeze: fc.tuple(dimension),
  unsqueeze: fc.tuple(dimension),
  flatten: fc.tuple(dimension, dimension),
  expand: fc.constantFrom([2, 2, 3, 4], [2, -1, -1, -1], [-1, 3, -1], [5]),
  view: shape,
  reshape: shape,
  pad: fc
    .array(fc.tuple(fc.integer({ min: -1, max: 2 }), fc.nat(2)), { maxLength: 2 })
    .map((pairs) => pairs.flat()),
  ...Object.fromEntries(["sum", "sum_keep", "sum_out"].map((name) => [name, distinctDimensions])),
  ...Object.fromEntries(["zeros", "full", "empty", "old_zeros"].map((name) => [name, sizes])),
  old_copy: fc.constantFrom([2, 3, 4], [2, 2, 3, 4], [4]),
  ...Object.fromEntries(
    ["bits", "contiguous", "clone", "cast", "fill_like", "strided", "old_zero", "blob"].map((name) => [
      name,
      none,
    ]),
  ),
};
const step = fc.oneof(
  ...Object.entries(STEPS).map(([name, numbers]) => fc.tuple(fc.constant(name), numbers)),
);

const signatures = { ops: { step: { parameters: [{ name: "x", layout: "strided" }] } } };

/** What a step gives, short of strides that never matter; or that it failed. */
function outcome(op, x, [name, numbers]) {
  try {
    const tensor = op(x, name, numbers);
    const { shape, strides, numel } = tensor;
    const layout = numel > 0 && !x.strides.includes(0) && strides.filter((_, i) => shape[i] > 1);
    return { tensor, facts: { shape, layout, isView: numel > 0 && tensor.address === x.address } };
  } catch {
    return { facts: "failed" };
  }
}

// Targets before 2.16 reach through the dispatcher what later ones call directly.
describe.each([11, 16])("ATen's operations for stable ABI 2.%i", (minor) => {
  let ours, torch;
  beforeEach(async () => {
    const library = await buildTorchFixture("aten.cc", minor);
    ours ??= (await loadFixture(stableVariant(minor), library, { signatures })).ops.step;
    torch ??= (await loadFixture(CLASSIC_VARIANT, library, { signatures })).ops.step;
  });

  it("give what libtorch gives, and fail where it fails", async () => {
    const succeeded = new Set();
    const property = fc.asyncProperty(fc.array(step, { minLength: 1, maxLength: 5 }), async (steps) => {
      let x = cpu(
        Float32Array.from({ length: 24 }, (_, i) => i + 1),
        { shape: [2, 3, 4] },
      );
      for (const each of steps) {
        // torch lets a few operations treat a scalar as a vector.
        if (x.shape.length === 0 || x.numel === 0) break;
        const [found, expected] = [outcome(ours, x, each), outcome(torch, x, each)];
        expect(found.facts).toEqual(expected.facts);
        if (!found.tensor) continue;
        expect(await found.tensor.toArray()).toEqual(await expected.tensor.toArray());
        succeeded.add(each[0]);
        x = found.tensor;
      }
    });
    await fc.assert(property, { seed: 3, numRuns: 1000 });
    expect([...succeeded].sort()).toEqual(Object.keys(STEPS).sort());
  });

  it("name an operation that needs libtorch", () => {
    expect(() => ours(cpu([1]), "matmul", [])).toThrow(
      error("KERNEL_FAILED", /aten::matmul, which only libtorch has/),
    );
  });
});

it("defines each function of the stable interface as torch's headers declare it", async () => {
  const headers = ["stable/c/shim.h", "inductor/aoti_torch/generated/c_shim_aten.h"].map(
    (name) => `torch/csrc/${name}`,
  );
  const sources = ["values", "runtime", "library", "tensors", "dispatcher"].map(
    (name) => `torch/stable/shim_${name}.cc`,
  );
  // With C linkage, a definition that differs from its declaration is an error, whatever its namespace.
  const input = [...headers, ...sources].map((file) => `#include "${file}"\n`).join("");
  const folders = [`${packageRoot}/binding`, `${torchFolder}/include`, ...(await includeDirectories())];
  const flags = [
    "-std=c++20",
    "-fsyntax-only",
    "-Werror",
    "-DUSE_CUDA",
    "-DNAPI_CPP_EXCEPTIONS",
    "-xc++",
    "-",
  ];
  expect(() =>
    execFileSync("c++", [...folders.map((folder) => `-I${folder}`), ...flags], { input }),
  ).not.toThrow();
});
