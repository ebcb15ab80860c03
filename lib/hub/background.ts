// Runs Hub work on a thread of its own. On the caller's thread, loading the HTTP stack holds the event loop
// for tens of milliseconds, and a download's buffers set off a full garbage collection every 25 MB or so.
import { SHARE_ENV, Worker } from "node:worker_threads";
import { KernelError } from "../errors.js";
import { abortError, warn } from "./failures.js";
import type { TransferOptions } from "./types.js";
import type { FromWorker, Jobs, ToWorker } from "./worker.js";

/** A thread cannot start from TypeScript, so this names the built file from `lib/` as well as from `dist/`. */
const WORKER_FILE = new URL("../../dist/hub/worker.js", import.meta.url);
/** An idle thread is kept this long for the next job, and then gives its memory back. */
const IDLE_MS = 5_000;

export interface Hooks extends TransferOptions {
  /** Picks from a repo's paths. Functions cannot cross to the thread, so it asks. */
  include?: (path: string) => boolean;
}

interface Pending {
  hooks: Hooks;
  resolve: (value: unknown) => void;
  reject: (error: unknown) => void;
}

class HubThread {
  // The caller's flags may be ones that a thread refuses, such as --input-type. The thread prints nothing,
  // and joining its output to the process's would take longer than starting it.
  readonly #worker = new Worker(WORKER_FILE, { env: SHARE_ENV, execArgv: [], stdout: true, stderr: true });
  readonly #pending = new Map<number, Pending>();
  #nextId = 0;
  #idleTimer?: NodeJS.Timeout;

  constructor() {
    this.#worker.on("message", (message: FromWorker) => this.#receive(message));
    this.#worker.on("error", (cause) => {
      this.#retire();
      const error = new KernelError("LOAD_FAILED", `The download thread failed: ${cause.message}`, { cause });
      for (const { reject } of this.#pending.values()) reject(error);
    });
  }

  #retire(): void {
    if (thread === this) thread = undefined;
    void this.#worker.terminate();
  }

  #send(message: ToWorker): void {
    this.#worker.postMessage(message);
  }

  #receive(message: FromWorker): void {
    if (message.kind === "warning") return warn(message.text);
    const { id } = message;
    const pending = this.#pending.get(id);
    if (!pending) return;
    const { hooks, resolve, reject } = pending;
    try {
      switch (message.kind) {
        case "progress":
          return hooks.onProgress?.(message.progress);
        case "select":
          return this.#send({
            kind: "selected",
            id,
            paths: message.paths.filter((path) => hooks.include?.(path)),
          });
        case "done":
          return resolve(message.value);
        case "failed": {
          const { code, error } = message;
          if (hooks.signal?.aborted) return reject(abortError(hooks.signal));
          return reject(code ? new KernelError(code, error.message, { cause: error.cause }) : error);
        }
      }
    } catch (error) {
      // One of the caller's own functions has thrown.
      this.#send({ kind: "abort", id });
      reject(error);
    }
  }

  async run(job: keyof Jobs, args: unknown[], hooks: Hooks): Promise<unknown> {
    const id = this.#nextId++;
    const abort = () => this.#send({ kind: "abort", id });
    clearTimeout(this.#idleTimer);
    this.#worker.ref();
    hooks.signal?.addEventListener("abort", abort);
    try {
      return await new Promise((resolve, reject) => {
        this.#pending.set(id, { hooks, resolve, reject });
        this.#send({ kind: "start", id, job, args });
      });
    } finally {
      hooks.signal?.removeEventListener("abort", abort);
      this.#pending.delete(id);
      if (this.#pending.size === 0) {
        this.#worker.unref();
        this.#idleTimer = setTimeout(() => this.#retire(), IDLE_MS).unref();
      }
    }
  }
}

let thread: HubThread | undefined;

type Arguments<Job> = Job extends (context: never, ...args: infer Args) => unknown ? Args : never;

export async function inBackground<Name extends keyof Jobs>(
  job: Name,
  args: Arguments<Jobs[Name]>,
  hooks: Hooks,
): Promise<Awaited<ReturnType<Jobs[Name]>>> {
  if (hooks.signal?.aborted) throw abortError(hooks.signal);
  thread ??= new HubThread();
  return (await thread.run(job, args, hooks)) as Awaited<ReturnType<Jobs[Name]>>;
}
