// Calls functions ("jobs") on a worker thread. birpc pairs requests with replies. This file adds cancellation,
// callbacks from a job to its caller, errors that keep their code, and the thread's lifetime.
import { join } from "node:path";
import { type MessagePort, parentPort, SHARE_ENV, Worker } from "node:worker_threads";
import { createBirpc } from "birpc";
import { type ErrorCode, KernelError, messageOf } from "./errors.js";
import { packageRoot } from "./declaration.js";

/** The first argument of every job. */
export interface JobContext {
  readonly signal: AbortSignal;
  /** Calls one of the caller's `callbacks`, and waits for its result. */
  readonly ask: (callback: string, ...args: unknown[]) => Promise<unknown>;
  /** Calls one of the caller's `callbacks` without waiting. If the callback throws, the job is aborted. */
  readonly notify: (callback: string, ...args: unknown[]) => void;
}

type Jobs = Record<string, (context: JobContext, ...args: never[]) => unknown>;
export type JobArguments<Job> = Job extends (context: never, ...args: infer Args) => unknown ? Args : never;

export interface RunOptions {
  /** Aborts the job's own signal. `run` still waits for the job to end. */
  readonly signal?: AbortSignal;
  /** These stay on the calling thread. If one throws and the job then fails, `run` rejects with that error. */
  readonly callbacks?: Readonly<Record<string, ((...args: never[]) => unknown) | undefined>>;
}

export interface ThreadOptions {
  readonly workerData?: unknown;
  /** Ends the thread after this long without a job, to free its memory. By default it stays until `close`. */
  readonly idleMs?: number;
  /** Receives the text that the thread passes to the `warn` of `serveJobs`. */
  readonly onWarning?: (text: string) => void;
}

/** Structured cloning drops an error's class and its own fields, so the code travels beside it. */
type Outcome = { value: unknown } | { error: unknown; code?: ErrorCode };

interface WorkerSide {
  run(id: number, job: string, args: unknown[]): Promise<Outcome>;
  abort(id: number): void;
}

interface CallerSide {
  ask(id: number, callback: string, args: unknown[]): Promise<unknown>;
  notify(id: number, callback: string, args: unknown[]): void;
  warn(text: string): void;
}

function connect<Remote extends object, Local extends object>(port: Worker | MessagePort, local: Local) {
  return createBirpc<Remote, Local>(local, {
    post: (message: unknown) => port.postMessage(message),
    on: (listener) => void port.on("message", listener),
    timeout: -1,
  });
}

interface Call extends RunOptions {
  /** The first error that a callback threw. After a `notify`, it also overrides a job's success. */
  failure?: { error: unknown; fatal: boolean };
}

/** A worker thread that starts on demand. If it crashes, its jobs fail and the next job starts a new one. */
export class Thread<Served extends Jobs> {
  #running?: { worker: Worker; rpc: ReturnType<typeof connect<WorkerSide, CallerSide>> };
  readonly #calls = new Map<number, Call>();
  #nextId = 0;
  #idleTimer?: NodeJS.Timeout;

  /** `file` calls `serveJobs`. It is a path inside `dist/`, because a thread cannot start from TypeScript. */
  constructor(
    private readonly file: string,
    private readonly options: ThreadOptions = {},
  ) {}

  async close(): Promise<void> {
    const worker = this.#running?.worker;
    this.#running = undefined;
    await worker?.terminate();
  }

  #connection() {
    if (this.#running) return this.#running;
    const worker = new Worker(join(packageRoot, "dist", this.file), {
      workerData: this.options.workerData,
      env: SHARE_ENV,
      // A worker refuses some of the flags that the process may have, such as --input-type.
      execArgv: [],
      // Jobs print nothing, and piping a worker's output takes longer than starting it.
      stdout: true,
      stderr: true,
    });
    const rpc = connect<WorkerSide, CallerSide>(worker, {
      ask: async (id, callback, args) => {
        try {
          return await this.#calls.get(id)?.callbacks?.[callback]?.(...(args as never[]));
        } catch (error) {
          this.#noteFailure(id, error, false);
          // The error itself may not be cloneable.
          return Promise.reject(new Error(messageOf(error)));
        }
      },
      notify: (id, callback, args) => {
        try {
          this.#calls.get(id)?.callbacks?.[callback]?.(...(args as never[]));
        } catch (error) {
          this.#noteFailure(id, error, true);
          void rpc.abort.asEvent(id);
        }
      },
      warn: (text) => this.options.onWarning?.(text),
    });
    const fail = (cause: unknown) => {
      if (this.#running?.worker === worker) this.#running = undefined;
      const error = new KernelError("LOAD_FAILED", `A worker thread failed: ${messageOf(cause)}`, { cause });
      void rpc.$rejectPendingCalls(({ reject }) => reject(error));
    };
    worker.on("error", fail).on("exit", (code) => fail(new Error(`it ended with the code ${code}.`)));
    worker.unref();
    return (this.#running = { worker, rpc });
  }

  #noteFailure(id: number, error: unknown, fatal: boolean): void {
    const call = this.#calls.get(id);
    if (call && !call.failure?.fatal && (fatal || !call.failure)) call.failure = { error, fatal };
  }

  async run<Name extends keyof Served & string>(
    job: Name,
    args: JobArguments<Served[Name]>,
    options: RunOptions = {},
  ): Promise<Awaited<ReturnType<Served[Name]>>> {
    options.signal?.throwIfAborted();
    const { worker, rpc } = this.#connection();
    const id = this.#nextId++;
    const call: Call = { ...options };
    const abort = () => void rpc.abort.asEvent(id);
    this.#calls.set(id, call);
    clearTimeout(this.#idleTimer);
    worker.ref();
    options.signal?.addEventListener("abort", abort);
    try {
      const outcome = await rpc.run(id, job, args);
      if (call.failure && (call.failure.fatal || "error" in outcome)) throw call.failure.error;
      if ("value" in outcome) return outcome.value as Awaited<ReturnType<Served[Name]>>;
      const { error, code } = outcome;
      throw code ? new KernelError(code, messageOf(error), { cause: (error as Error).cause }) : error;
    } finally {
      options.signal?.removeEventListener("abort", abort);
      this.#calls.delete(id);
      if (this.#calls.size === 0) this.#rest();
    }
  }

  /** An idle thread must not keep the process alive. */
  #rest(): void {
    const { idleMs } = this.options;
    this.#running?.worker.unref();
    if (idleMs !== undefined) this.#idleTimer = setTimeout(() => void this.close(), idleMs).unref();
  }
}

/** Serves `jobs` to the `Thread` that started this worker. */
export function serveJobs(jobs: Jobs): { warn: (text: string) => void } {
  const controllers = new Map<number, AbortController>();
  const caller = connect<CallerSide, WorkerSide>(parentPort!, {
    async run(id, job, args): Promise<Outcome> {
      const controller = new AbortController();
      controllers.set(id, controller);
      const context: JobContext = {
        signal: controller.signal,
        ask: (callback, ...values) => caller.ask(id, callback, values),
        notify: (callback, ...values) => void caller.notify.asEvent(id, callback, values),
      };
      try {
        return { value: await jobs[job]!(context, ...(args as never[])) };
      } catch (error) {
        return { error, code: error instanceof KernelError ? error.code : undefined };
      } finally {
        controllers.delete(id);
      }
    },
    abort: (id) => controllers.get(id)?.abort(),
  });
  return { warn: (text) => void caller.warn.asEvent(text) };
}
