import { basename, resolve } from "node:path";
import { type Command, Option } from "commander";
import { KernelError } from "../../base/errors.js";
import { reportingErrors } from "../../hub/failures.js";
import { type OutputFlags, printResult } from "../common/output.js";

interface Flags extends OutputFlags {
  name?: string;
  backends: string[];
  license: string;
  triton?: boolean;
  overwrite?: boolean;
}

/** A name with no owner belongs to whoever is signed in to the Hub. */
async function withOwner(name: string): Promise<string> {
  if (name.includes("/")) return name;
  const { accessToken } = await import("../../hub/settings.js");
  if (!accessToken()) {
    throw new KernelError("INVALID_ARGUMENT", `Say whose kernel this is, with --name <owner>/${name}.`);
  }
  const { whoami } = await import("../../hub/account.js");
  return `${(await whoami()).name}/${name}`;
}

async function init(folder: string | undefined, flags: Flags): Promise<void> {
  const { scaffoldProject } = await import("../../builder/scaffold.js");
  const scaffold = await scaffoldProject({
    ...flags,
    directory: folder ?? (flags.name === undefined ? "." : undefined),
    repoId: await withOwner(flags.name ?? basename(resolve(folder ?? "."))),
    backends: flags.backends.flatMap((names) => names.split(",")).map((name) => name.trim()),
  });
  printResult(flags, scaffold, [
    `Started ${scaffold.repoId} in ${scaffold.directory}:`,
    ...scaffold.files.map((file) => `  ${file}`),
    `There, run \`node-kernels ${flags.triton ? "export" : "build"}\`, then \`node example.mjs\`.`,
  ]);
}

export default (command: Command) =>
  command
    .description("start a kernel project that adds a number to a tensor")
    .argument("[folder]", "where to write it (default: a new folder with the kernel's name)")
    .option("--name <owner/name>", "its repo on the Hub (default: your account and the folder's name)")
    .option("--backends <names...>", "cuda, cpu or both, separated by commas or spaces", ["cuda", "cpu"])
    .addOption(
      new Option("--triton", "write a Triton RMS norm, for `export`, in place of C++").conflicts("backends"),
    )
    .option("--license <id>", "its SPDX licence identifier", "Apache-2.0")
    .option("--overwrite", "write into a folder that is not empty, replacing files of the same names")
    .action((folder: string | undefined, flags: Flags) => reportingErrors(() => init(folder, flags)));
