import { statSync } from "node:fs";
import type { Command } from "commander";
import { ABI_ADVICE, ABI_POLICY, checkAbi, describeViolation, librariesOf } from "../../builder/abi-check.js";
import { KernelError } from "../../base/errors.js";
import { reportingErrors } from "../../hub/failures.js";
import { findVariants } from "../../hub/variants/folder.js";
import { type OutputFlags, printResult } from "../common/output.js";

async function librariesIn(path: string): Promise<string[]> {
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return [path];
  const variants = await findVariants(path);
  const libraries = await librariesOf(variants);
  if (libraries.length > 0) return libraries;
  throw new KernelError(
    "NOT_FOUND",
    `The variants in ${variants.directory} hold no Linux shared library to check.`,
  );
}

async function check(path: string, flags: OutputFlags): Promise<void> {
  const libraries = (await librariesIn(path)).map((library) => ({ library, violations: checkAbi(library) }));
  const ok = libraries.every(({ violations }) => violations.length === 0);
  const lines = libraries.flatMap(({ library, violations }) => [
    `${violations.length === 0 ? "ok    " : "FAILED"}  ${library}`,
    ...violations.map((violation) => `  ${describeViolation(violation)}`),
  ]);
  if (!ok) lines.push(ABI_ADVICE);
  printResult(flags, { policy: ABI_POLICY, ok, libraries }, lines);
  if (!ok) process.exitCode = 1;
}

export default (command: Command) =>
  command
    .description(`check that built libraries load on old Linux systems (${ABI_POLICY})`)
    .argument("[path]", "a project, a folder of variants, a variant or one library", ".")
    .action((path: string, flags: OutputFlags) => reportingErrors(() => check(path, flags)));
