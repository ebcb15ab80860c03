/** Parses and tokenizes large requests on a worker thread, so the main thread keeps streaming and feeding the GPU. */
import { KernelError } from "../base/errors.js";
import { Thread } from "../base/thread.js";
import { ApiError } from "./common/api-error.js";
import type { Job } from "./common/request.js";
import type { Jobs, WorkerData } from "./intake-worker.js";
import { takeIn, type Served, type Submission } from "./intake.js";

/** A request of up to this many bytes takes a few milliseconds at worst, so it skips the queue and the thread. */
const SMALL_REQUEST = 2048;

export class IntakeQueue {
  readonly #thread: Thread<Jobs>;
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly served: Served) {
    const { tokenizer, ...rest } = served;
    const workerData: WorkerData = { ...rest, folder: tokenizer.folder };
    this.#thread = new Thread("serve/intake-worker.js", { workerData });
  }

  /** Starts the thread ahead of the first request, because it takes about a second to read a large tokenizer. */
  start(): void {
    this.#thread.start();
  }

  close(): Promise<void> {
    return this.#thread.close();
  }

  /** `size` is that of the body and of the stored items that it names. */
  async takeIn(submission: Submission, size: number, signal: AbortSignal): Promise<Job> {
    if (size <= SMALL_REQUEST) return takeIn(this.served, submission);
    // The thread gets one request at a time, so a queued request whose client has gone is never tokenized.
    const job = this.#last.then(async () => {
      if (signal.aborted) throw new KernelError("ABORTED", "The client has gone.");
      const reply = await this.#thread.run("takeIn", [submission]);
      if ("refusal" in reply) throw new ApiError(...reply.refusal);
      return reply.job;
    });
    this.#last = Promise.allSettled([job]).then(() => undefined);
    return job;
  }
}
