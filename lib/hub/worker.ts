// The jobs of the worker thread that `background.ts` starts.
import { type JobContext, serveJobs } from "../base/thread.js";
import { ensurePackages } from "../toolchain/packages.js";
import type { Host } from "./variants/host.js";
import { redirectWarnings } from "./failures.js";
import { installModel, type NextBatch } from "./install-model.js";
import { installKernel, listHubVariants } from "./install.js";
import type { Pin } from "./lockfile.js";
import type { InstallOptions, TransferOptions } from "./types.js";

type KernelRequest = [repo: string, host: Host, options: InstallOptions, pins: readonly Pin[]];

function transferOptions({ signal, notify }: JobContext): TransferOptions {
  return { signal, onProgress: (progress) => notify("onProgress", progress) };
}

const jobs = {
  installKernel: (context: JobContext, ...[repo, host, options, pins]: KernelRequest) =>
    installKernel(repo, host, { ...options, ...transferOptions(context) }, pins),
  listHubVariants: (context: JobContext, ...[repo, host, options, pins]: KernelRequest) =>
    listHubVariants(repo, host, { ...options, ...transferOptions(context) }, pins),
  ensurePackages: ({ signal, notify }: JobContext, name: string, platform: string) =>
    ensurePackages(name, { platform, signal, onBytes: (loaded) => notify("onBytes", loaded) }),
  installModel(context: JobContext, repo: string, revision: string) {
    const nextBatch = ((snapshot) => context.ask("nextBatch", snapshot)) as NextBatch;
    return installModel(repo, revision, nextBatch, transferOptions(context));
  },
};

export type Jobs = typeof jobs;

redirectWarnings(serveJobs(jobs).warn);
