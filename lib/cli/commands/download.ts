import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Command, Option } from "commander";
import { platformOf } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";
import { projectTrust } from "../../hub/declared-trust.js";
import { hasCode, warn } from "../../hub/failures.js";
import { LOCKFILE, readLockfile } from "../../hub/lockfile.js";
import type { FetchedVariant, VariantSelection } from "../../hub/prefetch.js";
import type { InstallOptions, ResolveOptions } from "../../hub/types.js";
import type { Host } from "../../hub/variants/host.js";
import { type BinaryVariant, parseVariantName } from "../../hub/variants/name.js";
import {
  addHostOptions,
  addSelectorOptions,
  type HostFlags,
  hostOf,
  isFolderArgument,
  trustOption,
} from "../common/hub-options.js";
import { type OutputFlags, printResult, table, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, HostFlags, ResolveOptions {
  variant?: string[];
  allVariants?: boolean;
}

async function downloadProject(project: string, selection: VariantSelection, options: InstallOptions) {
  const path = join(project, LOCKFILE);
  if (!existsSync(path)) {
    throw new KernelError(
      "NOT_FOUND",
      `There is no ${path}. Run \`node-kernels lock\`, or name a kernel as owner/name.`,
    );
  }
  const [{ prefetchKernel }, { declaredDependencies }] = await Promise.all([
    import("../../hub/prefetch.js"),
    import("../../hub/lock.js"),
  ]);
  const pins = readLockfile(path);
  const declared = await declaredDependencies(project);
  const unlocked = declared.find(
    ({ repo, version }) => !pins.some((pin) => pin.repo === repo && (pin.version ?? version) === version),
  );
  if (unlocked)
    warn(`${path} lacks version ${unlocked.version} of ${unlocked.repo}. Run \`node-kernels lock\`.`);

  const fetched = new Map<string, FetchedVariant>();
  for (const { repo, version, revision } of pins) {
    try {
      const variants = await prefetchKernel(repo, selection, { ...options, version, revision }, pins);
      for (const variant of variants) fetched.set(variant.directory, variant);
    } catch (error) {
      const isIndirect = declared.length > 0 && !declared.some((dependency) => dependency.repo === repo);
      if (!isIndirect || !hasCode(error, "NO_VARIANT")) throw error;
      warn(`${repo} is left out: only another kernel's Python code needs it, and no variant of it fits.`);
    }
  }
  return [...fetched.values()];
}

/** Fetches libtorch and NVIDIA's libraries, as far as the variants need them on `host`. */
async function downloadLibraries(variants: readonly FetchedVariant[], host: Host, options: ResolveOptions) {
  const [{ librariesToFetch }, { fetchSets }] = await Promise.all([
    import("../../loaders/torch/open-variant.js"),
    import("../../loaders/torch/libtorch/fetch-sets.js"),
  ]);
  const libraries = variants.flatMap(({ variant, directory }) => {
    try {
      return librariesToFetch(parseVariantName(variant) as BinaryVariant, directory, host);
    } catch (error) {
      // A file that is no library is reported when the kernel is loaded.
      if (hasCode(error, "INVALID_FILE")) return [];
      throw error;
    }
  });
  const libtorches = new Set(
    libraries.map(({ title }) => title).filter((title) => title.startsWith("libtorch")),
  );
  if (libtorches.size > 1) {
    warn(
      `These kernels chose ${[...libtorches].join(" and ")}, but a process can hold only one. To load them together, ` +
        "set NODE_KERNELS_LIBTORCH to a version that all of them have, here and where they run.",
    );
  }
  for (const library of libraries) await fetchSets(library, { ...options, platform: platformOf(host.cpu) });
}

async function download(source: string, flags: Flags): Promise<void> {
  const isProject = isFolderArgument(source, flags);
  const selection = flags.allVariants ? "all" : (flags.variant ?? (await hostOf(flags)));
  const { prefetchKernel } = await import("../../hub/prefetch.js");
  const fetched = await withTransferProgress(async (onProgress) => {
    const variants = await (isProject ? downloadProject : prefetchKernel)(source, selection, {
      ...flags,
      onProgress,
      trusted: projectTrust(isProject ? source : "."),
    });
    if (selection !== "all" && "cpu" in selection)
      await downloadLibraries(variants, selection, { onProgress });
    return variants;
  });
  printResult(
    flags,
    fetched,
    table(fetched.map(({ repo, variant, directory }) => [repo, variant, directory])),
  );
}

export default (command: Command) =>
  addHostOptions(addSelectorOptions(command))
    .description("fill the cache with a project's locked kernels, or with one kernel")
    .argument("[folder-or-repo]", "a project with a kernels.lock, or a kernel as owner/name", ".")
    .option(
      "--variant <name>",
      "this variant instead of the one that fits; may be repeated",
      (name, names?: string[]) => [...(names ?? []), name],
    )
    .addOption(new Option("--all-variants", "every variant").conflicts("variant"))
    .addOption(trustOption())
    .action(download);
