import type { Command } from "commander";
import { addHostOptions, type HostFlags, hostOf } from "../common/hub-options.js";
import { type OutputFlags, printResult, variantLines } from "../common/output.js";

async function versions(repo: string, flags: OutputFlags & HostFlags): Promise<void> {
  const { describeVersions } = await import("../../hub/describe.js");
  const all = await describeVersions(repo, await hostOf(flags));
  const lines = all.flatMap(({ version, commit, variants }) => [
    `Version ${version} (${commit})`,
    ...variantLines(variants),
  ]);
  printResult(flags, all, all.length > 0 ? lines : `${repo} has no version branches.`);
}

export default (command: Command) =>
  addHostOptions(command)
    .description("list a kernel's versions, and which of their variants fit")
    .argument("<repo>", "the kernel, as owner/name")
    .action(versions);
