import type { Command } from "commander";
import { type OutputFlags, printResult } from "../common/output.js";

async function listVariants(folder: string, flags: OutputFlags): Promise<void> {
  const { openProject } = await import("../../builder/project.js");
  const { selectTargets } = await import("../../builder/targets.js");
  const names = selectTargets(await openProject(folder)).map(({ name }) => name);
  printResult(flags, names, names);
}

export default (command: Command) =>
  command
    .description("list the variants that `build` makes of a project on this platform")
    .argument("[folder]", "the kernel project", ".")
    .action(listVariants);
