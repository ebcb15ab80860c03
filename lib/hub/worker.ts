// The thread that `background.ts` starts: its jobs, and the messages between the two.
import { parentPort } from "node:worker_threads";
import { type ErrorCode, KernelError } from "../errors.js";
import type { Host } from "../variants/host.js";
import { redirectWarnings } from "./failures.js";
import { installModel } from "./install-model.js";
import { installKernel, listHubVariants } from "./install.js";
import type { Pin } from "./lockfile.js";
import type { Progress, ResolveOptions, TransferOptions } from "./types.js";

interface Context extends TransferOptions {
  select: (paths: string[]) => Promise<string[]>;
}

const jobs = {
  installKernel: (
    context: Context,
    repo: string,
    host: Host,
    options: ResolveOptions,
    pins: readonly Pin[],
  ) => installKernel(repo, host, { ...options, ...context }, pins),
  listHubVariants: (
    context: Context,
    repo: string,
    host: Host,
    options: ResolveOptions,
    pins: readonly Pin[],
  ) => listHubVariants(repo, host, { ...options, ...context }, pins),
  installModel: (context: Context, repo: string, revision: string) =>
    installModel(repo, revision, context.select, context),
};

export type Jobs = typeof jobs;

export type ToWorker = { id: number } & (
  | { kind: "start"; job: keyof Jobs; args: unknown[] }
  | { kind: "selected"; paths: string[] }
  | { kind: "abort" }
);

export type FromWorker =
  | { kind: "warning"; text: string }
  | { kind: "progress"; id: number; progress: Progress }
  | { kind: "select"; id: number; paths: string[] }
  | { kind: "done"; id: number; value: unknown }
  /** A cloned error loses its class and its code. */
  | { kind: "failed"; id: number; error: Error; code?: ErrorCode };

const send = (message: FromWorker) => parentPort!.postMessage(message);
const running = new Map<number, { controller: AbortController; answer?: Answer }>();

/** Settles the question that a job has put to the caller. */
interface Answer {
  resolve: (paths: string[]) => void;
  reject: (error: unknown) => void;
}

async function start(id: number, job: keyof Jobs, args: unknown[]): Promise<void> {
  const controller = new AbortController();
  running.set(id, { controller });
  const context: Context = {
    signal: controller.signal,
    onProgress: (progress) => send({ kind: "progress", id, progress }),
    select: (paths) =>
      new Promise((resolve, reject) => {
        controller.signal.throwIfAborted();
        running.set(id, { controller, answer: { resolve, reject } });
        send({ kind: "select", id, paths });
      }),
  };
  try {
    const value = await (jobs[job] as (context: Context, ...args: unknown[]) => Promise<unknown>)(
      context,
      ...args,
    );
    send({ kind: "done", id, value });
  } catch (error) {
    send({
      kind: "failed",
      id,
      error: error as Error,
      code: error instanceof KernelError ? error.code : undefined,
    });
  } finally {
    running.delete(id);
  }
}

redirectWarnings((text) => send({ kind: "warning", text }));

parentPort!.on("message", (message: ToWorker) => {
  if (message.kind === "start") return void start(message.id, message.job, message.args);
  const { controller, answer } = running.get(message.id) ?? {};
  if (message.kind === "selected") return answer?.resolve(message.paths);
  controller?.abort();
  answer?.reject(controller?.signal.reason);
});
