import { createInterface } from "node:readline/promises";
import type { Command } from "commander";
import { KernelError } from "../../base/errors.js";
import { ignoring } from "../../hub/failures.js";
import type { RepoType } from "../../hub/types.js";
import { repoTypeOption } from "../common/hub-options.js";
import { type OutputFlags, printResult } from "../common/output.js";

interface Flags extends OutputFlags {
  repoType: RepoType;
  branch?: string;
  yes?: boolean;
  missingOk?: boolean;
}

async function isConfirmed(what: string, repo: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  try {
    return (
      (await terminal.question(`This deletes ${what} for good. Type ${repo} to go on: `)).trim() === repo
    );
  } finally {
    terminal.close();
  }
}

async function remove(repo: string, flags: Flags): Promise<void> {
  const { repoType: type, branch } = flags;
  const what = `${branch === undefined ? "" : `branch ${branch} of `}the ${type} repo ${repo}`;
  if (!flags.yes && !(await isConfirmed(what, repo))) {
    throw new KernelError("INVALID_ARGUMENT", `Nothing was deleted. To delete ${what} for good, pass --yes.`);
  }
  const { deleteFromHub } = await import("../../hub/manage-repo.js");
  const deletion = deleteFromHub({ type, name: repo }, branch).then(() => true);
  const deleted = await (flags.missingOk ? deletion.catch(ignoring("NOT_FOUND")) : deletion);
  const result = { status: deleted ? "deleted" : "missing", repo_id: repo, repo_type: type, branch };
  printResult(flags, result, deleted ? `Deleted ${what}.` : `Nothing to delete: ${what} does not exist.`);
}

export default (command: Command) =>
  command
    .description("delete a repo, or one branch of it, from the Hub")
    .argument("<repo>", "the repo, as owner/name")
    .addOption(repoTypeOption())
    .option("--branch <name>", "delete only this branch, such as v2")
    .option("--missing-ok", "succeed if there is nothing to delete")
    .option("-y, --yes", "do not ask for confirmation")
    .action(remove);
