import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { KernelError } from "../../base/errors.js";
import { reportingErrors } from "../../hub/failures.js";
import type { RepoType } from "../../hub/types.js";
import type { UploadResult } from "../../hub/upload.js";
import { repoTypeOption } from "../common/hub-options.js";
import { type OutputFlags, printAndSave, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags {
  repoId?: string;
  branch?: string;
  repoType: RepoType;
  private?: boolean;
  createPr?: boolean;
  outputJson?: string;
  skipAbiCheck?: boolean;
  quiet?: boolean;
}

async function hubSettings(project: string) {
  if (!existsSync(join(project, "build.toml"))) return {};
  const { readBuildConfig } = await import("../../builder/build-config.js");
  return (await readBuildConfig(project)).general.hub;
}

function summary({ status, repo_id, branch, url, variants, pull_requests }: UploadResult): string[] {
  if (status === "no_changes") return [`Branch ${branch} of ${repo_id} is up to date.`];
  if (status === "uploaded")
    return [`Uploaded to branch ${branch} of ${repo_id}:`, ...variants.map((name) => `  ${name}`), url];
  return pull_requests.map((request) => `Opened a pull request for branch ${request.branch}: ${request.url}`);
}

async function upload(project: string, flags: Flags): Promise<void> {
  const settings = await hubSettings(project);
  const repo = flags.repoId ?? settings["repo-id"];
  if (repo === undefined) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      "Name the repo with --repo-id, or as repo-id under [general.hub] in build.toml.",
    );
  }
  const { checkBeforeUpload } = await import("../../builder/upload-checks.js");
  await reportingErrors(() => checkBeforeUpload(project, flags));
  const { uploadKernel } = await import("../../hub/upload.js");
  const options = { ...flags, repo, branch: flags.branch ?? settings.branch };
  const result = await withTransferProgress((onProgress) =>
    uploadKernel(project, { ...options, onProgress: flags.quiet ? undefined : onProgress }),
  );
  await printAndSave(flags, result, summary(result), flags.outputJson);
}

export default (command: Command) =>
  command
    .description("publish built variants on the Hub")
    .argument("[folder]", "the kernel project, or a folder of variants", ".")
    .option("--repo-id <owner/name>", "the repo (default: repo-id in build.toml)")
    .option("--branch <name>", "the branch (default: branch in build.toml, else v<version>)")
    .addOption(repoTypeOption())
    .option("--private", "create the repo as a private one, and refuse a public one")
    .option("--create-pr", "open a pull request instead of committing")
    .option("--skip-abi-check", "publish libraries that check-abi rejects")
    .option("--output-json <file>", "also write the result to a file")
    .option("-q, --quiet", "show no progress")
    .action(upload);
