// Options, and parsers of option values, that several commands share.
import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError, Option } from "commander";
import { KernelError } from "../../base/errors.js";
import { isRepoId } from "../../hub/cache-layout.js";
import type { Selector } from "../../hub/types.js";
import type { Version } from "../../base/version.js";
import type { Host } from "../../hub/variants/host.js";

export function parseWholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("It must be a whole number, such as 1.");
  return Number(text);
}

export function parseCount(text: string): number {
  const count = parseWholeNumber(text);
  if (count === 0) throw new InvalidArgumentError("It must be at least 1.");
  return count;
}

function parseVersion(text: string): Version {
  const match = /^(\d{1,2})\.(\d{1,2})$/.exec(text);
  if (!match) throw new InvalidArgumentError("It must be a major and a minor number, such as 12.8 or 9.0.");
  return [Number(match[1]), Number(match[2])];
}

export const repoTypeOption = () =>
  new Option("--repo-type <type>", "the type of the Hub repo").choices(["kernel", "model"]).default("kernel");

export const trustOption = () =>
  new Option("--trust-remote-code", "accept publishers whom the Hub does not mark as trusted");

export function addSelectorOptions(command: Command): Command {
  return command
    .option(
      "--version <n>",
      "the kernel's version (default: the locked one, else the highest)",
      parseWholeNumber,
    )
    .addOption(new Option("--revision <name>", "a branch, tag or commit").conflicts("version"));
}

export const selectorOf = ({ version, revision }: Selector): Selector => ({ version, revision });

export interface HostFlags {
  backend?: string;
  capability?: Version;
  cuda?: Version;
  cpu?: string;
  libtorch?: Version;
}

export function addHostOptions(command: Command): Command {
  return command
    .optionsGroup("The machine to choose a variant for (default: this one):")
    .addOption(new Option("--backend <name>", "the back end").choices(["cuda", "cpu"]))
    .option("--capability <x.y>", "its GPU's compute capability, such as 9.0; goes with --cuda", parseVersion)
    .option("--cuda <x.y>", "its driver's CUDA version, as nvidia-smi shows it", parseVersion)
    .addOption(new Option("--cpu <name>", "its processor").choices(["x86_64", "aarch64"]))
    .option("--libtorch <x.y>", "its libtorch's version, for classic torch variants", parseVersion)
    .optionsGroup("Options:");
}

export async function hostOf({ backend, capability, cuda, cpu, libtorch }: HostFlags): Promise<Host> {
  if (!capability !== !cuda || (cuda && backend === "cpu")) {
    const message = "To describe another GPU, give both --capability and --cuda, and not --backend cpu.";
    throw new KernelError("INVALID_ARGUMENT", message);
  }
  const { detectHost } = await import("../../loaders/detect-host.js");
  const host = {
    ...detectHost(cuda ? "cpu" : backend),
    ...(cuda && capability && { cuda: { driver: cuda, capability } }),
  };
  return {
    ...host,
    ...(cpu && { cpu }),
    ...(libtorch && { libtorch: { version: libtorch, cuda: host.cuda?.driver, cxx11Abi: true } }),
  };
}

/** Whether an argument names a folder rather than a Hub repo. An existing folder wins, unless a version is given. */
export function isFolderArgument(argument: string, selector: Selector): boolean {
  if (isRepoId(argument) && !existsSync(argument)) return false;
  if (selector.version === undefined && selector.revision === undefined) return true;
  if (isRepoId(argument)) return false;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `A version or revision needs a repo (owner/name), but "${argument}" is not one.`,
  );
}
