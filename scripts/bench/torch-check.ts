/**
 * Compares the Hub's torch kernels with PyTorch. Stable-ABI kernels run first and alone, then classic ones,
 * then the stable ones again beside libtorch. The classic ones need a libtorch that the Hub has builds for.
 */
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { saveSafetensors, type Tensor } from "node-kernels";
import { table } from "../../lib/cli/output.js";
import { messageOf } from "../../lib/errors.js";
import { requireGpu, runPeer } from "./harness.js";
import { CLASSIC, load, STABLE, type Case } from "./support/torch-cases.js";

/** Of the relative error, in norm, against float64: a few roundings of the output's type. */
const TOLERANCES: Record<string, number> = { float32: 1e-5, float16: 2e-3, bfloat16: 1e-2 };

const cases: Case[] = [];

function fail(message: string): void {
  console.log(`FAILED ${message}`);
  process.exitCode = 1;
}

async function collect(suites: typeof STABLE, note = ""): Promise<void> {
  for (const [name, suite] of Object.entries(suites)) {
    try {
      for (const each of suite(await load(name)))
        cases.push({ ...each, title: `${name}${note}: ${each.title}` });
    } catch (error) {
      fail(`${name}: ${messageOf(error)}`);
    }
  }
}

function checkMemoryMap(forbidden: RegExp): void {
  const mapped = new Set(
    readFileSync("/proc/self/maps", "utf8").match(/\blib(torch|c10|python|cuda)[^/\s]*\.so\S*/g),
  );
  console.log(`Mapped: ${[...mapped].join(", ")}`);
  if ([...mapped].some((name) => forbidden.test(name))) fail(`a library matches ${forbidden}`);
}

requireGpu();
await collect(STABLE);
checkMemoryMap(/torch|c10|python/);
await collect(CLASSIC);
await collect({ "flash-attn3": STABLE["flash-attn3"]! }, " beside libtorch");
checkMemoryMap(/python/);

const folder = mkdtempSync(join(tmpdir(), "torch-kernels-"));
try {
  const tensors = cases.flatMap(({ inputs, outputs }, i): [string, Tensor][] => [
    ...Object.entries(inputs).map(([name, tensor]): [string, Tensor] => [`${i}.in.${name}`, tensor]),
    ...outputs.map((tensor, j): [string, Tensor] => [`${i}.out.${j}`, tensor]),
  ]);
  const file = join(folder, "cases.safetensors");
  await saveSafetensors(file, Object.fromEntries(tensors));
  const rules = cases.map(({ rule, settings = {} }) => [rule, settings]);
  const errors = await runPeer<number[]>("torch_reference.py", file, JSON.stringify(rules));
  console.log(table(cases.map(({ title }, i) => [title, errors[i]!.toExponential(1)])).join("\n"));
  cases.forEach(({ title, outputs }, i) => errors[i]! <= TOLERANCES[outputs[0]!.dtype]! || fail(title));
} finally {
  rmSync(folder, { recursive: true });
}
