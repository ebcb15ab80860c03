// The user's home folder. A container's user may have none, so every use of it goes through this file.
import { homedir } from "node:os";
import { KernelError } from "./errors.js";

/** Undefined when `HOME` is empty, or is unset and the user has no entry in the password database. */
export function homeFolder(): string | undefined {
  try {
    return homedir() || undefined;
  } catch {
    return undefined;
  }
}

/** The home folder, for a default path. The error names `variable`, which sets that path directly. */
export function requireHomeFolder(variable: string): string {
  const home = homeFolder();
  if (home) return home;
  throw new KernelError(
    "IO_ERROR",
    `This user has no home folder. Set ${variable} to the absolute path of a writable folder, or set HOME.`,
  );
}
