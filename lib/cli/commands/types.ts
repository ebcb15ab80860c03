import { writeFile } from "node:fs/promises";
import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { KernelError, messageOf } from "../../base/errors.js";
import type { ResolveOptions } from "../../hub/types.js";
import {
  addHostOptions,
  addSelectorOptions,
  type HostFlags,
  hostOf,
  isFolderArgument,
  selectorOf,
  trustOption,
} from "../common/hub-options.js";
import { type OutputFlags, printResult, withTransferProgress } from "../common/output.js";

type Flags = OutputFlags & HostFlags & ResolveOptions & { out?: string };

async function types(source: string, flags: Flags): Promise<void> {
  if (source.startsWith("builtin:")) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${source} needs no declaration file: the package has its types.`,
    );
  }
  const { resolveKernel, resolveLocalKernel } = await import("../../hub/resolve.js");
  const { openLibrary, ownSignatures } = await import("../../loaders/load.js");
  const { declarationFile } = await import("../../builder/declarations.js");

  const host = await hostOf(flags);
  const options = { ...selectorOf(flags), trustRemoteCode: flags.trustRemoteCode };
  const kernel = isFolderArgument(source, flags)
    ? await resolveLocalKernel(source, host)
    : await withTransferProgress((onProgress) => resolveKernel(source, host, { ...options, onProgress }));
  const library = await openLibrary(kernel, host);

  const file = flags.out ?? `${basename(resolve(source))}.kernel.d.ts`;
  await writeFile(file, declarationFile(source, library, ownSignatures(kernel))).catch((cause: unknown) => {
    throw new KernelError("IO_ERROR", `Cannot write ${file}: ${messageOf(cause)}`, { cause });
  });
  const ops = [...library.ops.keys()];
  printResult(flags, { file, variant: kernel.variant.name, ops }, `Wrote ${file}: ${ops.join(", ")}`);
}

export default (command: Command) =>
  addHostOptions(addSelectorOptions(command))
    .description("load a kernel, and write a .d.ts file that types its ops")
    .argument("<repo-or-folder>", "the kernel, as owner/name or a local build")
    .option("-o, --out <file>", "where to write it (default: NAME.kernel.d.ts)")
    .addOption(trustOption())
    .action(types);
