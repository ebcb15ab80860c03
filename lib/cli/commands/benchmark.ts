import type { Command } from "commander";
import type { Timing } from "../../builder/benchmark.js";
import { KernelError } from "../../base/errors.js";
import type { Selector } from "../../hub/types.js";
import type { Kernel } from "../../kernel/kernel.js";
import {
  addSelectorOptions,
  isFolderArgument,
  parseCount,
  parseWholeNumber,
  selectorOf,
  trustOption,
} from "../common/hub-options.js";
import { type OutputFlags, printAndSave, table, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, Selector {
  op?: string;
  declared?: boolean;
  output?: string;
  backend?: string;
  iterations: number;
  warmup: number;
  trustRemoteCode?: boolean;
}

function chooseOp({ repo, ops, run }: Kernel, { op: name, declared }: Flags) {
  const all = Object.entries(ops);
  const found = all.find(([key, op]) => (name === undefined ? op.run === run : key === name));
  if (found) return { name: found[0], call: declared ? found[1] : found[1].run };
  const problem = name === undefined ? "has no main op" : `has no op "${name}"`;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${repo} ${problem}. Give --op one of: ${Object.keys(ops).join(", ")}.`,
  );
}

const describe = ({ median, min, max }: Timing) =>
  `${median.toFixed(2)} µs (${min.toFixed(2)} to ${max.toFixed(2)})`;

async function benchmark(source: string, texts: string[], flags: Flags): Promise<void> {
  const { measure, parseArguments } = await import("../../builder/benchmark.js");
  const { CPU, deviceName, deviceProperties, resolveDevice } = await import("../../runtime/device/device.js");
  const { getKernel, getLocalKernel } = await import("../../loaders/get-kernel.js");
  const ordinal = resolveDevice(flags.backend, "benchmark");
  const backend = deviceName(ordinal);
  const values = parseArguments(texts, backend);
  const kernel =
    !source.startsWith("builtin:") && isFolderArgument(source, flags)
      ? await getLocalKernel(source, { backend })
      : await withTransferProgress((onProgress) =>
          getKernel(source, {
            ...selectorOf(flags),
            backend,
            trustRemoteCode: flags.trustRemoteCode,
            onProgress,
          }),
        );
  const { name, call } = chooseOp(kernel, flags);
  const measured = await measure(call, values, { ...flags, device: backend });

  const device = ordinal === CPU ? backend : deviceProperties(ordinal).name;
  const gigabytesPerSecond = measured.bytes / (measured.gpu ?? measured.call).median / 1000;
  const { repo, variant } = kernel;
  const result = {
    kernel: repo,
    variant,
    op: name,
    arguments: texts,
    device,
    ...measured,
    gigabytesPerSecond,
  };
  const rows = [
    ["kernel", `${repo} (${variant}) on ${device}`],
    ["op", `${name}(${texts.join(", ")})`],
    ["a call", describe(measured.call)],
    ...(measured.gpu ? [["on the GPU", describe(measured.gpu)]] : []),
    ["tensor bytes", `${gigabytesPerSecond.toFixed(1)} GB/s`],
  ];
  await printAndSave(flags, result, table(rows), flags.output);
}

export default (command: Command) =>
  addSelectorOptions(command)
    .description("time one op of a kernel on random inputs")
    .argument("<kernel>", "a built project's folder, owner/name or builtin:NAME")
    .argument("[arguments...]", "tensors as dtype:AxB, other values as JSON, either as name=value", [
      "float32:1024x1024",
    ])
    .option("--op <name>", "the op (default: the main one)")
    .option("--declared", "call the op as declared, with its outputs among the arguments, not through `run`")
    .option("--backend <device>", "cpu, cuda or cuda:N (default: the first GPU, else the CPU)")
    .option("--iterations <n>", "calls in each timed round", parseCount, 100)
    .option("--warmup <n>", "calls before timing", parseWholeNumber, 10)
    .option("--output <file>", "also write the result to a file, as JSON")
    .addOption(trustOption())
    .action(benchmark);
