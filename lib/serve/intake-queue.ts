/** Keeps large requests off the main thread, which has every client's stream to write and the GPU to feed. */
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { KernelError } from "../errors.js";
import { ApiError } from "./api-error.js";
import type { EndpointName } from "./endpoints.js";
import type { FromWorker, ToWorker, WorkerData } from "./intake-worker.js";
import { takeIn, type Job, type Served } from "./intake.js";

/** A thread cannot start from TypeScript, so this names the built file from `lib/` as well as from `dist/`. */
const WORKER_FILE = new URL("../../dist/serve/intake-worker.js", import.meta.url);
/** A body of up to this many bytes takes a few milliseconds at worst, and so does not wait behind a large one. */
const SMALL_BODY = 2048;

export class IntakeQueue {
  #worker: Worker | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly served: Served) {}

  /** Starts the thread unless it runs. Reading a large tokenizer takes it about a second. */
  start(): Worker {
    if (this.#worker) return this.#worker;
    const { tokenizer, ...rest } = this.served;
    const workerData: WorkerData = { ...rest, folder: tokenizer.folder };
    // The process's flags may be ones that a thread refuses.
    this.#worker = new Worker(WORKER_FILE, { workerData, execArgv: [] });
    // The request under way fails with the error, and the next starts another thread.
    return this.#worker.on("error", () => (this.#worker = undefined));
  }

  async close(): Promise<void> {
    await this.#worker?.terminate();
  }

  async takeIn(endpoint: EndpointName, body: Uint8Array, signal: AbortSignal): Promise<Job> {
    if (body.length <= SMALL_BODY) return takeIn(this.served, endpoint, body);
    // Requests wait here and not at the thread, so that one whose client has gone costs nothing.
    const job = this.#last.then(() => {
      if (signal.aborted) throw new KernelError("ABORTED", "The client has gone.");
      return this.#onThread([endpoint, body]);
    });
    this.#last = Promise.allSettled([job]).then(() => undefined);
    return job;
  }

  async #onThread(message: ToWorker): Promise<Job> {
    const worker = this.start();
    worker.postMessage(message);
    const [reply] = (await once(worker, "message")) as [FromWorker];
    if ("job" in reply) return reply.job;
    throw "refusal" in reply ? new ApiError(...reply.refusal) : reply.failure;
  }
}
