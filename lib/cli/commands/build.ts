import type { Command } from "commander";
import { reportingErrors } from "../../hub/failures.js";
import {
  addBuildOptions,
  type BuildFlags,
  buildOptionsOf,
  collect,
  printBuilt,
} from "../common/build-options.js";

type Flags = BuildFlags & { variant?: string[] };

async function build(folder: string, flags: Flags): Promise<void> {
  const { buildProject } = await import("../../builder/build.js");
  printBuilt(flags, await buildProject(folder, { ...buildOptionsOf(flags), variants: flags.variant }));
}

export default (command: Command) =>
  addBuildOptions(command, "for kernels that name none, such as 9.0 (default: every GPU)")
    .description("compile a project into build/<variant>; needs no GPU, and fetches the compilers")
    .option(
      "--variant <names>",
      "only these variants, by name, back end (cpu, cuda) or part of a name (torch216) (default: those of list-variants)",
      collect,
    )
    .action((folder: string, flags: Flags) => reportingErrors(() => build(folder, flags)));
