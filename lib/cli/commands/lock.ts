import type { Command } from "commander";
import { trustOption } from "../common/hub-options.js";
import { type OutputFlags, printResult, table, withTransferProgress } from "../common/output.js";

async function lock(project: string, flags: OutputFlags & { trustRemoteCode?: boolean }): Promise<void> {
  const { lockProject } = await import("../../hub/lock.js");
  const pins = await withTransferProgress((onProgress) => lockProject(project, { ...flags, onProgress }));
  const rows = pins.map(({ repo, version, revision, commit }) => [repo, revision ?? `v${version}`, commit]);
  printResult(flags, pins, table(rows));
}

export default (command: Command) =>
  command
    .description("pin a project's kernels to commits in kernels.lock")
    .argument(
      "[folder]",
      'the project, whose package.json has "kernels": { "dependencies": { "owner/name": 1 } }',
      ".",
    )
    .addOption(trustOption())
    .action(lock);
