// Runs Hub work on a worker thread. On the caller's thread, loading the HTTP stack would block the event loop
// for tens of milliseconds, and a download's buffers would cause a full garbage collection every 25 MB or so.
import { type JobArguments, type RunOptions, Thread } from "../base/thread.js";
import { abortError, warn } from "./failures.js";
import type { TransferOptions } from "./types.js";
import type { Jobs } from "./worker.js";

const thread = new Thread<Jobs>("hub/worker.js", { idleMs: 5_000, onWarning: warn });

export async function inBackground<Name extends keyof Jobs>(
  job: Name,
  args: JobArguments<Jobs[Name]>,
  { signal, onProgress }: TransferOptions,
  callbacks?: RunOptions["callbacks"],
): Promise<Awaited<ReturnType<Jobs[Name]>>> {
  try {
    return await thread.run(job, args, { signal, callbacks: { ...callbacks, onProgress } });
  } catch (error) {
    throw signal?.aborted ? abortError(signal) : error;
  }
}
