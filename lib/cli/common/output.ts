import { writeFile } from "node:fs/promises";
import type { SingleBar } from "cli-progress";
import { reportingErrors } from "../../hub/failures.js";
import type { Progress } from "../../hub/types.js";
import type { VariantDecision } from "../../hub/variants/choose.js";

/** Every command has this flag. */
export interface OutputFlags {
  json?: boolean;
}

/** Text from a repo or a server must not reach the terminal as control codes. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "");
}

/** Prints a command's result on stdout: `result` under `--json`, otherwise the lines. */
export function printResult(flags: OutputFlags, result: unknown, lines: string | readonly string[]): void {
  console.log(flags.json ? JSON.stringify(result, null, 2) : printable([lines].flat().join("\n")));
}

/** Prints `result` and saves it to `file`. Under `--json` it is saved first, so stdout gets the result or the error. */
export async function printAndSave(
  flags: OutputFlags,
  result: unknown,
  lines: string[],
  file?: string,
): Promise<void> {
  if (!flags.json) printResult(flags, result, lines);
  if (file) await reportingErrors(() => writeFile(file, `${JSON.stringify(result, null, 2)}\n`));
  if (flags.json) printResult(flags, result, lines);
}

/** Pads each column but the last to one width. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(width(column)))
      .join("  ")
      .trimEnd(),
  );
}

/** Moves the bar to `value` of `total`. A new label starts a new bar. */
type ShowProgress = (label: string, value: number, total: number) => void;

/** Runs `task` with a progress bar on stderr, which is drawn only on a terminal. */
async function withProgressBar<T>(task: (show: ShowProgress) => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return task(() => undefined);
  const { default: bars } = await import("cli-progress");
  let current: { label: string; bar: SingleBar } | undefined;
  try {
    return await task((label, value, total) => {
      if (current?.label !== label) {
        current?.bar.stop();
        const options = { format: "{bar} {percentage}% {label}", barsize: 30, linewrap: true };
        current = { label, bar: new bars.SingleBar(options, bars.Presets.shades_classic) };
        current.bar.start(total, value, { label });
      }
      current.bar.setTotal(total);
      current.bar.update(value);
    });
  } finally {
    current?.bar.stop();
  }
}

/** Runs `task` with an `onProgress` for Hub transfers: a bar for the bytes, a line for each retry. */
export function withTransferProgress<T>(
  task: (onProgress: (progress: Progress) => void) => Promise<T>,
): Promise<T> {
  return withProgressBar((show) =>
    task((progress) => {
      if (progress.phase === "wait") console.error(`Retrying in ${progress.seconds} s: ${progress.reason}`);
      else
        show(
          `${progress.phase} ${progress.repo} (${(progress.total / 1e6).toFixed(1)} MB)`,
          progress.loaded,
          progress.total,
        );
    }),
  );
}

/** One line for each variant, best first: "chosen", "fits", or the reason why it cannot load. */
export function variantLines(variants: readonly VariantDecision[]): string[] {
  return table(
    variants.map(({ name, reason }, index) => [`  ${name}`, reason ?? (index === 0 ? "chosen" : "fits")]),
  );
}
