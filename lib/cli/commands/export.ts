import type { Command } from "commander";
import { reportingErrors } from "../../hub/failures.js";
import { addBuildOptions, type BuildFlags, buildOptionsOf, printBuilt } from "../common/build-options.js";

type Flags = BuildFlags & { python?: string };

async function exportKernel(folder: string, flags: Flags): Promise<void> {
  const { exportProject } = await import("../../builder/export/export.js");
  printBuilt(flags, [await exportProject(folder, { ...buildOptionsOf(flags), python: flags.python })]);
}

export default (command: Command) =>
  addBuildOptions(command, "the GPUs to compile for, such as 9.0 (default: 8.0 to 12.0)")
    .description("compile a project's Triton or CuTe DSL kernels into a variant that needs no Python")
    .option("--python <path>", "a Python that has torch and triton (default: python3)")
    .action((folder: string, flags: Flags) => reportingErrors(() => exportKernel(folder, flags)));
