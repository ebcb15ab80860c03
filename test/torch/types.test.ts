import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { declareKernel } from "../../lib/builder/declarations.js";
import { KNOWN_KERNELS } from "../../lib/loaders/torch/known/index.js";
import { tensors } from "../../lib/loaders/torch/known/vocabulary.js";
import { scratchFolder, useHub } from "../support/hub/index.js";
import { projectRoot, runNode } from "../support/process.js";
import { buildTorchFixture, filesOf, stableVariant } from "./helpers.js";

/** The interface of a table's ops. An op whose type an earlier one has refers to that. */
function declareTable(name, known) {
  const ops = Object.entries(known.ops).map(([op, { parameters, returns = 0 }]) => [
    op,
    { parameters, returns: returns === "list" ? [{ type: "tensor", list: true }] : tensors(returns) },
  ]);
  const all = new Map([...Object.entries(known.composites ?? {}), ...ops]);
  const { ops: source, run } = declareKernel(name, { ops: all }, known);
  const firstWith = new Map();
  const shortened = source.replace(/^ {2}(\w+): (\{\n.*?\n {2}\});/gms, (whole, op, type) => {
    if (firstWith.has(type)) return `  ${op}: ${name}["${firstWith.get(type)}"];`;
    firstWith.set(type, op);
    return whole;
  });
  return { source: `// prettier-ignore\n${shortened}`, type: `Kernel<${name} & Record<string, Op>, ${run}>` };
}

it("keeps the types of the well-known kernels in step with their tables", async () => {
  const [entries, sources] = [[], []];
  for (const [kernel, load] of KNOWN_KERNELS) {
    const name = `${kernel.replace(/(?:^|-)(\w)/g, (_, letter) => letter.toUpperCase())}Ops`;
    const { source, type } = declareTable(name, await load());
    entries.push(`  "kernels-community/${kernel}": ${type};\n`);
    sources.push(source);
  }
  const file = `// Written from the tables in this folder by \`npx vitest run test/torch/types.test.ts -u\`, with one line for each overload.
import type { Kernel } from "../../../kernel/kernel.js";
import type { Argument, Op } from "../../../kernel/op.js";
import type { DType } from "../../../runtime/tensor/dtype.js";
import type { Tensor } from "../../../runtime/tensor/tensor.js";

// prettier-ignore
export interface WellKnownKernels {
${entries.join("")}}

${sources.join("\n")}`;
  await expect(file).toMatchFileSnapshot(join(projectRoot, "lib/loaders/torch/known/types.ts"));
});

const PROGRAM = `
  import { getKernel, type DType, type Tensor } from "node-kernels";
  declare const x: Tensor;

  const { ops } = await getKernel("kernels-community/fixture");
  const scaled: Tensor = ops.scale.run(x, { factor: 3, bias: null });
  const dtype: DType = ops.echo_dtype("int8");
  const sizes: number[] | null = ops.echo_optional_ints({ value: [1, 2n] });
  const count: number = ops.and_count(x)[1];
  ops["scale.negative"](x);
  // @ts-expect-error a factor is a number
  ops.scale(x, "3");
  // @ts-expect-error there is no such op
  ops.scal(x);
  // @ts-expect-error it has no signature
  ops.relu.run(x);

  const attended: Tensor = await getKernel("kernels-community/flash-attn3").run(x, x, x, { causal: true });
  const activation = await getKernel("kernels-community/activation");
  const gated: Tensor = activation.ops.silu_and_mul.run(x);
  // @ts-expect-error the option is misspelt
  await getKernel("kernels-community/flash-attn2").run(x, x, x, { casual: true });
  const scanned: Tensor = await getKernel("kernels-community/mamba-ssm").run(x, x, x, x, x, { z: x });
  const mixed: Tensor = (await getKernel("kernels-community/rwkv")).ops.forward_bf16.run(x, x, x, x, { y: x });
  // @ts-expect-error the output comes first
  activation.ops.silu(x);`;

it("writes a declaration file that types a kernel's ops for a user's program", async () => {
  const hub = await useHub();
  hub.publish(
    "kernels-community/fixture",
    filesOf(stableVariant(), await buildTorchFixture("kernel.cc", 10)),
  );
  const project = await scratchFolder({ "main.mts": PROGRAM });
  mkdirSync(join(project, "node_modules"));
  symlinkSync(projectRoot, join(project, "node_modules/node-kernels"));
  const compilerOptions = {
    strict: true,
    noEmit: true,
    module: "nodenext",
    target: "esnext",
    lib: ["esnext"],
    types: ["node"],
    typeRoots: [join(projectRoot, "node_modules/@types")],
    skipDefaultLibCheck: true,
  };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify({ compilerOptions }));

  const cli = [
    join(projectRoot, "dist/cli/main.js"),
    "types",
    "kernels-community/fixture",
    "--backend",
    "cpu",
  ];
  expect(await runNode(cli, {}, project)).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^Wrote fixture.kernel.d.ts: /),
  });
  const checked = await runNode([join(projectRoot, "node_modules/typescript/bin/tsc")], {}, project);
  expect(checked).toMatchObject({ code: 0, stdout: "" });
});
