import { type ErrorCode, isSystemError, KernelError, messageOf } from "../base/errors.js";

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is KernelError {
  return error instanceof KernelError && codes.includes(error.code);
}

/** For `.catch`: turns the given failures into `undefined`. */
export function ignoring(...codes: ErrorCode[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };
}

export function abortError(signal: AbortSignal): KernelError {
  return new KernelError("ABORTED", "The call was aborted.", { cause: signal.reason });
}

/** Runs `task` so that an abort and a failure of the file system also arrive as a `KernelError`. */
export async function reportingErrors<T>(task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  try {
    signal?.throwIfAborted();
    return await task();
  } catch (cause) {
    if (signal?.aborted) throw abortError(signal);
    if (!isSystemError(cause)) throw cause;
    const message = `${messageOf(cause)}. Check the path, its permissions and the free space.`;
    throw new KernelError("IO_ERROR", message, { cause });
  }
}

const warned = new Set<string>();
let redirect: ((message: string) => void) | undefined;

/** Emits a process warning, once for each text. */
export function warn(message: string): void {
  if (redirect) return redirect(message);
  if (!warned.has(message)) process.emitWarning(message, "KernelWarning");
  warned.add(message);
}

/** For worker threads, whose own warnings would miss the program's listeners and ignore its `--no-warnings`. */
export function redirectWarnings(to: (message: string) => void): void {
  redirect = to;
}
