import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { packageRoot } from "../toolchain/declaration.js";

async function gitState(directory: string): Promise<{ commit: string; dirty: boolean } | undefined> {
  const git = async (...args: string[]) =>
    (await promisify(execFile)("git", args, { cwd: directory, maxBuffer: Infinity })).stdout.trim();
  try {
    // A project that merely lies inside somebody's repository was not built from its commit.
    await git("ls-files", "--error-unmatch", "build.toml");
    const changes = await git("status", "--porcelain", "--", ".", ":(exclude)build");
    return { commit: await git("rev-parse", "HEAD"), dirty: changes !== "" };
  } catch {
    return undefined;
  }
}

/** Which builder made a variant, and from which commit, where the project is in git. */
export async function provenanceOf(directory: string) {
  const { name, version } = JSON.parse(await readFile(join(packageRoot, "package.json"), "utf8")) as Record<
    string,
    string
  >;
  return { "kernel-builder": { version: `${name} ${version}` }, kernel: await gitState(directory) };
}
