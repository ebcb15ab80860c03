/**
 * Compares the Hub's torch kernels with PyTorch. Stable-ABI kernels run first and alone, then classic ones,
 * then the stable ones again beside libtorch. The classic ones need a libtorch that the Hub has builds for.
 * Arguments name the kernels to check; by default, all that this GPU can run.
 */
import { readFileSync } from "node:fs";
import { devices } from "node-kernels";
import { table } from "../../lib/cli/common/output.js";
import { messageOf } from "../../lib/base/errors.js";
import { requireGpu } from "./harness.js";
import { load, type Case, type Suites } from "./support/torch-case.js";
import { CLASSIC, STABLE } from "./support/torch-cases.js";
import { compareWithTorch } from "./support/torch-reference.js";

/** The major compute capabilities of the kernels that only some GPUs can run. */
const ONLY_ON: Record<string, number[]> = {
  "flash-mla": [9],
  "nvfp4-gemm": [10, 12],
  "quantization-eetq": [7, 8],
};

const chosen = process.argv.slice(2);
const isWanted = (name: string) =>
  chosen.length > 0
    ? chosen.includes(name)
    : (ONLY_ON[name]?.includes(devices()[0]!.computeCapability[0]) ?? true);

const cases: Case[] = [];

function fail(message: string): void {
  console.log(`FAILED ${message}`);
  process.exitCode = 1;
}

async function collect(suites: Suites, note = ""): Promise<void> {
  for (const [name, suite] of Object.entries(suites).filter(([name]) => isWanted(name))) {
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
for (const name of chosen) if (!(name in STABLE || name in CLASSIC)) fail(`there are no cases for ${name}`);
await collect(STABLE);
checkMemoryMap(/torch|c10|python/);
await collect(CLASSIC);
await collect({ "flash-attn3": STABLE["flash-attn3"]! }, " beside libtorch");
checkMemoryMap(/python/);

const comparisons = await compareWithTorch(cases);
console.log(table(comparisons.map(({ title, error }) => [title, error.toExponential(1)])).join("\n"));
for (const { title, passed } of comparisons) if (!passed) fail(title);
