/** Stable identifiers of what went wrong. `docs/errors.md` describes each. */
export const ERROR_CODES = [
  // Calls and tensors
  "INVALID_ARGUMENT",
  "DTYPE_MISMATCH",
  "SHAPE_MISMATCH",
  "DEVICE_MISMATCH",
  "LAYOUT_MISMATCH",
  "DISPOSED",
  "OUT_OF_MEMORY",
  "NO_SIGNATURE",
  "KERNEL_FAILED",
  "CAPTURE_FAILED",
  // The machine
  "NO_DEVICE",
  "DRIVER_ERROR",
  "CONTEXT_LOST",
  "NO_PREBUILD",
  "LOAD_FAILED",
  "NO_TOOLCHAIN",
  "GROUP_FAILED",
  // Files
  "INVALID_FILE",
  "IO_ERROR",
  // Building
  "INVALID_PROJECT",
  "COMPILE_FAILED",
  // Language models
  "UNSUPPORTED_MODEL",
  "PROMPT_TOO_LONG",
  // The Hub
  "NO_VARIANT",
  "NOT_FOUND",
  "NOT_CACHED",
  "UNTRUSTED",
  "ACCESS_DENIED",
  "NOT_APPROVED",
  "INTEGRITY",
  "HUB_UNAVAILABLE",
  "HUB_ERROR",
  "ABORTED",
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

/** The one error class of this package. Branch on `code`; the message is for people. */
export class KernelError extends Error {
  override readonly name = "KernelError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The message of anything thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Whether a system call failed, as with `EACCES` or `ENOSPC`. */
export function isSystemError(error: unknown): boolean {
  return error instanceof Error && "syscall" in error;
}

/** Why a large file cannot be read in a clone that was made without Git LFS. */
export const LFS_POINTER = "it is a Git LFS pointer; fetch its content with `git lfs pull`";
