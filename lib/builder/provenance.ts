import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { readPackageManifest } from "../base/declaration.js";
import { COMPILE_COMMANDS } from "./compile-commands.js";

/** What a build writes into the project. These do not make it differ from its commit. */
const OUTPUTS = ["build", COMPILE_COMMANDS];

async function gitState(directory: string): Promise<{ commit: string; dirty: boolean } | undefined> {
  const git = async (...args: string[]) =>
    (await promisify(execFile)("git", args, { cwd: directory, maxBuffer: Infinity })).stdout.trim();
  try {
    // This fails for an untracked project inside some other repository, whose commit says nothing about it.
    await git("ls-files", "--error-unmatch", "build.toml");
    const changes = await git(
      "status",
      "--porcelain",
      "--",
      ".",
      ...OUTPUTS.map((path) => `:(exclude)${path}`),
    );
    return { commit: await git("rev-parse", "HEAD"), dirty: changes !== "" };
  } catch {
    return undefined;
  }
}

/** Which builder made a variant, and from which commit, where the project is in git. */
export async function provenanceOf(directory: string) {
  const { name, version } = readPackageManifest();
  return { "kernel-builder": { version: `${name} ${version}` }, kernel: await gitState(directory) };
}
