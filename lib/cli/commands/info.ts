import type { Command } from "commander";
import type { Selector } from "../../hub/types.js";
import { describeHost } from "../../hub/variants/host.js";
import {
  addHostOptions,
  addSelectorOptions,
  type HostFlags,
  hostOf,
  isFolderArgument,
  selectorOf,
} from "../common/hub-options.js";
import { type OutputFlags, printResult, table, variantLines } from "../common/output.js";

async function info(source: string, flags: OutputFlags & HostFlags & Selector): Promise<void> {
  const { describeHubKernel, describeLocalKernel } = await import("../../hub/describe.js");
  const host = await hostOf(flags);
  const describe = isFolderArgument(source, flags) ? describeLocalKernel : describeHubKernel;
  const kernel = await describe(source, host, selectorOf(flags));
  const { metadata } = kernel;
  const facts = Object.entries({
    Kernel: kernel.repoType === "model" ? `${kernel.source} (a model repo)` : kernel.source,
    Commit: kernel.commit,
    Name: metadata?.name,
    Version: metadata?.version.toString(),
    License: metadata?.license,
    Upstream: metadata?.upstream,
    Source: metadata?.source,
    Architectures: metadata?.backend.archs?.join(", "),
  }).filter((fact): fact is [string, string] => fact[1] !== undefined);
  printResult(flags, kernel, [
    ...table(facts),
    "",
    `Variants, for ${describeHost(host)}:`,
    ...variantLines(kernel.variants),
  ]);
}

export default (command: Command) =>
  addHostOptions(addSelectorOptions(command))
    .description("describe a kernel, and say why each variant fits or not")
    .argument("<repo-or-folder>", "the kernel, as owner/name or a local build")
    .action(info);
