// What `build` and `export` share.
import type { Command } from "commander";
import type { BuildOptions, BuiltVariant } from "../../builder/build.js";
import { parseCount } from "./hub-options.js";
import { type OutputFlags, printResult, table } from "./output.js";

export interface BuildFlags extends OutputFlags {
  cudaCapabilities?: string[];
  compiler?: string;
  maxJobs?: number;
  quiet?: boolean;
}

export const collect = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(",").map((item) => item.trim()),
];

export const addBuildOptions = (command: Command, capabilitiesHelp: string) =>
  command
    .argument("[folder]", "the kernel project", ".")
    .option("--cuda-capabilities <list>", capabilitiesHelp, collect)
    .option("--compiler <path>", "a C++ compiler to use in place of the pinned GCC")
    .option("--max-jobs <n>", "compilers to run at once (default: one for each core)", parseCount)
    .option("-q, --quiet", "show no progress");

export const buildOptionsOf = (flags: BuildFlags): BuildOptions => ({
  capabilities: flags.cudaCapabilities,
  compiler: flags.compiler,
  jobs: flags.maxJobs,
  onProgress: flags.quiet ? undefined : (message) => console.error(message),
});

export function printBuilt(flags: BuildFlags, built: readonly BuiltVariant[]): void {
  const rows = built.map(({ variant, changed, ops, archs }) => [
    `build/${variant}`,
    changed ? "built" : "up to date",
    ops.join(", "),
    archs.join(" "),
  ]);
  printResult(flags, built, table(rows));
}
