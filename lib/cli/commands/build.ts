import type { Command } from "commander";
import { reportingErrors } from "../../hub/failures.js";
import { parseCount } from "../common/hub-options.js";
import { type OutputFlags, printResult, table } from "../common/output.js";

interface Flags extends OutputFlags {
  variant?: string[];
  cudaCapabilities?: string[];
  compiler?: string;
  maxJobs?: number;
  quiet?: boolean;
}

const collect = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(",").map((item) => item.trim()),
];

async function build(folder: string, flags: Flags): Promise<void> {
  const { buildProject } = await import("../../builder/build.js");
  const built = await buildProject(folder, {
    variants: flags.variant,
    capabilities: flags.cudaCapabilities,
    compiler: flags.compiler,
    jobs: flags.maxJobs,
    onProgress: flags.quiet ? undefined : (message) => console.error(message),
  });
  const rows = built.map(({ variant, changed, ops, archs }) => [
    `build/${variant}`,
    changed ? "built" : "up to date",
    ops.join(", "),
    archs.join(" "),
  ]);
  printResult(flags, built, table(rows));
}

export default (command: Command) =>
  command
    .description("compile a project into build/<variant>; needs no GPU, and fetches the compilers")
    .argument("[folder]", "the kernel project", ".")
    .option(
      "--variant <names>",
      "only these variants, by name, back end (cpu, cuda) or part of a name (torch216) (default: those of list-variants)",
      collect,
    )
    .option(
      "--cuda-capabilities <list>",
      "for kernels that name none, such as 9.0 (default: every GPU)",
      collect,
    )
    .option("--compiler <path>", "a C++ compiler to use in place of the pinned GCC")
    .option("--max-jobs <n>", "compilers to run at once (default: one for each core)", parseCount)
    .option("-q, --quiet", "show no progress")
    .action((folder: string, flags: Flags) => reportingErrors(() => build(folder, flags)));
