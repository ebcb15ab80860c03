/** Takes in costly requests on worker threads, so the main thread keeps streaming and feeding the GPU. */
import { KernelError } from "../base/errors.js";
import { Thread } from "../base/thread.js";
import { ApiError } from "./common/api-error.js";
import type { Input, Job } from "./common/request.js";
import type { Jobs, WorkerData } from "./intake-worker.js";
import { parse, takeIn, type Served, type Submission } from "./intake.js";

/** A request of up to this many bytes takes a few milliseconds at worst, unless it has a schema. */
const SMALL_REQUEST = 2048;
/** Once a request has kept the last free thread for this long, another thread starts. */
const SLOW_MS = 250;
/** Each has its own copy of the tokenizer. */
const MAX_THREADS = 4;

/** Even a short schema can take a second to turn into a grammar. */
const hasSchema = (input: Input) =>
  "messages" in input && (input.options.schema !== undefined || Boolean(input.options.tools?.length));

export class IntakeQueue {
  readonly #threads: Thread<Jobs>[] = [];
  readonly #free: Thread<Jobs>[] = [];
  readonly #waiting: ((thread: Thread<Jobs>) => void)[] = [];
  #isClosed = false;

  constructor(private readonly served: Served) {}

  /** A thread gets no request until it has read the tokenizer, which takes about a second for a large one. */
  addThread(): void {
    if (this.#isClosed || this.#threads.length === MAX_THREADS) return;
    const { tokenizer, ...rest } = this.served;
    const workerData: WorkerData = { ...rest, folder: tokenizer.folder };
    const thread = new Thread<Jobs>("serve/intake-worker.js", { workerData });
    this.#threads.push(thread);
    // A thread that failed to start is tried again by its first request, which reports the failure.
    const release = () => this.#release(thread);
    thread.run("ready", []).then(release, release);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#threads.map((thread) => thread.close()));
  }

  /** `size` is that of the body and of the stored items that it names. */
  async takeIn(submission: Submission, size: number, signal: AbortSignal): Promise<Job> {
    const small = size <= SMALL_REQUEST && parse(submission);
    if (small && !hasSchema(small.input)) return takeIn(this.served, submission, small);

    // A thread gets one request at a time, so a queued request whose client has gone is never tokenized.
    const thread = this.#free.pop() ?? (await new Promise<Thread<Jobs>>((take) => this.#waiting.push(take)));
    const timer = setTimeout(() => this.#free.length === 0 && this.addThread(), SLOW_MS);
    try {
      if (signal.aborted) throw new KernelError("ABORTED", "The client has gone.");
      const reply = await thread.run("takeIn", [submission]);
      if ("refusal" in reply) throw new ApiError(...reply.refusal);
      return reply.job;
    } finally {
      clearTimeout(timer);
      this.#release(thread);
    }
  }

  #release(thread: Thread<Jobs>): void {
    const take = this.#waiting.shift();
    if (take) take(thread);
    else this.#free.push(thread);
  }
}
