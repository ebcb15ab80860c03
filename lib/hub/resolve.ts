// Resolves a kernel's name to a checked folder on disk. To keep start-up fast, this file statically imports only
// what a pinned, cached kernel needs.
import { delimiter } from "node:path";
import { KernelError } from "../base/errors.js";
import type { VariantDecision } from "./variants/choose.js";
import type { Host } from "./variants/host.js";
import { checkRequest, isCommit } from "./cache-layout.js";
import { applicationTrust, type DeclaredTrust } from "./declared-trust.js";
import { applyPins } from "./lockfile.js";
import { projectPins } from "./project-pins.js";
import { redeemReceipt } from "./receipt.js";
import type { ResolvedKernel, ResolveOptions } from "./types.js";

export type { Progress, ResolvedKernel, ResolveOptions } from "./types.js";

/** The folder that `LOCAL_KERNELS=repo=path:repo=path` puts in a repo's place. */
function localOverride(repo: string): string | undefined {
  for (const entry of process.env.LOCAL_KERNELS?.split(delimiter).filter(Boolean) ?? []) {
    const [, name, path] = /^([^=]+)=(.+)$/s.exec(entry) ?? [];
    if (!path) {
      const message = `LOCAL_KERNELS holds "${entry}", but each entry must be owner/name=path, with "${delimiter}" between entries.`;
      throw new KernelError("INVALID_ARGUMENT", message);
    }
    if (name === repo) return path;
  }
  return undefined;
}

/** The options without the signal and the callback, which cannot be sent to another thread. */
function plainOptions({ version, revision, trustRemoteCode }: ResolveOptions): ResolveOptions {
  return { version, revision, trustRemoteCode: trustRemoteCode === true };
}

/** Chooses the variant of a Hub kernel that fits `host`, and fetches it unless it is cached. */
export async function resolveKernel(
  repo: string,
  host: Host,
  options: ResolveOptions = {},
): Promise<ResolvedKernel> {
  checkRequest(repo, options);
  if (options.signal?.aborted) {
    throw new KernelError("ABORTED", `Loading ${repo} was aborted.`, { cause: options.signal.reason });
  }
  const local = localOverride(repo);
  if (local) return { ...(await resolveLocalKernel(local, host)), repo };

  // A cached commit loads without the search for the lockfile.
  let pins = isCommit(options.revision) ? undefined : projectPins();
  const { commit, version } = applyPins(repo, options, pins ?? []);
  const redeem = (trusted?: DeclaredTrust) =>
    commit && redeemReceipt(repo, commit, host, { ...options, version, trusted });
  // The application's package.json is searched for only when nothing else has granted trust.
  let trusted: DeclaredTrust | undefined;
  const known = redeem() || (options.trustRemoteCode !== true && redeem((trusted = applicationTrust())));
  if (known) return known;
  pins ??= projectPins();
  const { inBackground } = await import("./background.js");
  return inBackground("installKernel", [repo, host, { ...plainOptions(options), trusted }, pins], options);
}

/** Chooses the variant that fits `host` from a project, a build folder or one variant's folder. */
export async function resolveLocalKernel(directory: string, host: Host): Promise<ResolvedKernel> {
  return (await import("./local.js")).openLocalKernel(directory, host);
}

/** Every variant of a Hub kernel, best first, each refused one with its reason. Fetches no binary. */
export async function listKernelVariants(
  repo: string,
  host: Host,
  options: ResolveOptions = {},
): Promise<VariantDecision[]> {
  checkRequest(repo, options);
  const local = localOverride(repo);
  if (local) return (await import("./local.js")).listLocalVariants(local, host);
  const pins = projectPins();
  const { inBackground } = await import("./background.js");
  return inBackground("listHubVariants", [repo, host, plainOptions(options), pins], options);
}
