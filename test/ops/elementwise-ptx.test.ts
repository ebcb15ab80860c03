// Checks the generated PTX with no GPU: ops run on the CPU, and the kernels for the same formulas go to ptxas.
import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { Tensor, type DType } from "node-kernels";
import * as ops from "node-kernels/ops";
import { expect, test, vi } from "vitest";
import { planOnCpu } from "../../lib/ops/elementwise/backends/cpu.js";
import { formOf } from "../../lib/ops/elementwise/backends/gpu.js";
import { writeKernel } from "../../lib/ops/elementwise/backends/ptx-kernel.js";
import { OPCODES } from "../../lib/runtime/native/kernel-constants.js";
import { ensureNvcc } from "../../lib/toolchain/tools.js";
import { scratchFolder } from "../support/hub/index.js";

vi.mock("../../lib/ops/elementwise/backends/cpu.js", { spy: true });

const zeros = (dtype: DType, ...shape: number[]) => Tensor.zeros(shape, { dtype, device: "cpu" });

/** The formula and the walk of each call that `body` plans. */
function plansOf(body: () => void) {
  vi.mocked(planOnCpu).mockClear();
  body();
  return vi.mocked(planOnCpu).mock.calls.slice();
}

test.each([75, 80, 90])("every primitive, dtype and kind of stride assembles for sm_%i", async (sm) => {
  const { add, abs, bitwiseXor, ceil, floorDivide, fuse, gelu, logicalNot, neg, pow, sin, sqrt, where } = ops;
  const common = fuse((a, b) => where(logicalNot(a), pow(abs(a), b), floorDivide(neg(a), b)));
  const plans = plansOf(() => {
    for (const dtype of ["float32", "float64", "int32", "int64", "uint64"] as const) {
      const x = zeros(dtype, 3, 2);
      common(x, zeros(dtype, 2));
      fuse((a) => a.to("float16").to("bfloat16").to("uint64").to("float64").to("int8").to(dtype))(x);
    }
    for (const dtype of ["float16", "bfloat16", "bool", "int8", "uint16", "uint32"] as const) {
      add(zeros(dtype, 40), true);
      add(zeros(dtype, 40, 3).transpose(), zeros(dtype, 3, 1), {
        out: zeros(dtype, 3, 80).slice(1, 0, 80, 2),
      });
    }
    fuse((x, i) => add(gelu(sin(sqrt(ceil(x)))), bitwiseXor(i, 1)))(zeros("float32", 9), zeros("int64", 9));
    // Plans are cached, so each run needs a length of its own.
    ops.arange(sm, { device: "cpu" });
  });
  const used = new Set(plans.flatMap(([{ program }]) => program.instructions.map(({ op }) => op)));
  expect(Object.keys(OPCODES).filter((op) => !used.has(op))).toEqual(["constant", "number", "load", "store"]);

  const kernels = plans.map(([formula, walk], i) =>
    writeKernel(formula, { ...formOf(formula, walk, sm), isHuge: i % 3 === 0 }).text(`kernel_${i}`),
  );
  // Driver 525 reads up to version 8.0.
  expect(Number(/^\.version (.+)/.exec(kernels[0])[1])).toBeLessThanOrEqual(8);
  const file = join(await scratchFolder(), "kernels.ptx");
  await writeFile(file, kernels.map((text, i) => text.slice(i && text.indexOf(".visible"))).join(""));
  const { path } = await ensureNvcc();
  const flags = ["-cubin", `-arch=sm_${sm}`, "-Xptxas=-O0", file, "-o", `${file}.cubin`];
  expect(await promisify(execFile)(path, flags)).toEqual({ stdout: "", stderr: "" });
});

test("neither sizes nor the values of numbers change a kernel", () => {
  const plans = plansOf(() => {
    for (const [i, number] of [2, 2.5, -1e30, 7n].entries()) {
      const [x, row] = [zeros("float16", i + 2, 9 + i * 100), zeros("float16", 9 + i * 100)];
      ops.fuse((a, b, c) => ops.pow(ops.add(ops.mul(ops.sub(a, 2), number), b), c))(x, row, number);
    }
  });
  const texts = plans.map(([formula, walk]) =>
    writeKernel(formula, formOf(formula, walk, 90)).text("kernel"),
  );
  expect([texts.length, new Set(texts).size]).toEqual([4, 1]);
});
