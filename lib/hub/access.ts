// Decides whether a repo is read from the Hub or from the cache.
import { isSystemError, KernelError, messageOf } from "../base/errors.js";
import { KERNEL_REPO_TYPES } from "./cache-layout.js";
import { CachedRepo } from "./cached-repo.js";
import { hasCode, ignoring, reportingErrors, warn } from "./failures.js";
import { httpFailureOf } from "../base/http-errors.js";
import { isBadToken } from "./http-errors.js";
import type { Target } from "./lockfile.js";
import type { Repo } from "./repo.js";
import { isOffline } from "./settings.js";
import type { RepoType, TransferOptions } from "./types.js";

/** Opens a repo, checking that it has `revision` if one is given. */
export type OpenRepo = (name: string, revision?: string) => Promise<Repo>;

export interface Access extends TransferOptions {
  repo: string;
  target: Target;
  types?: readonly RepoType[];
  /** Advice on filling the cache, added to the `NOT_CACHED` error when offline. */
  remedy: string;
  /** If the Hub fails, throw instead of falling back to a cached copy that may be old. */
  fresh?: boolean;
}

/** Errors from the cache that count as a miss, because a request to the Hub may resolve them. */
const cacheMiss = ignoring("NOT_CACHED", "NO_VARIANT", "UNTRUSTED", "INTEGRITY", "INVALID_FILE");

export async function hubOpener(
  options: TransferOptions & { failFast?: boolean },
  types?: readonly RepoType[],
): Promise<OpenRepo> {
  const [{ HubClient }, { RemoteRepo }] = await Promise.all([
    import("./client.js"),
    import("./remote-repo.js"),
  ]);
  const client = new HubClient(options);
  return (name, revision) => RemoteRepo.open(client, name, revision, types);
}

/**
 * Runs `task` on the cache when offline, or when the commit is pinned and cached. Otherwise runs it on the Hub,
 * and falls back to the cache if the Hub fails, the login has expired, or the cache cannot be written.
 */
export function withRepoAccess<T>(
  access: Access,
  task: (open: OpenRepo, cached: boolean) => Promise<T>,
): Promise<T> {
  const { repo, target, types = KERNEL_REPO_TYPES, signal, onProgress } = access;
  const fromCache = () =>
    task((name, revision) => Promise.resolve(CachedRepo.open(name, revision, types)), true);
  const fromHub = async (failFast: boolean) =>
    task(await hubOpener({ signal, onProgress, failFast }, types), false);

  return reportingErrors(async () => {
    if (isOffline()) {
      return fromCache().catch((cause: unknown) => {
        if (!hasCode(cause, "NOT_CACHED")) throw cause;
        throw new KernelError("NOT_CACHED", `${cause.message}\nHF_HUB_OFFLINE is set. ${access.remedy}`, {
          cause,
        });
      });
    }
    if (target.commit) return (await fromCache().catch(cacheMiss)) ?? fromHub(false);
    if (access.fresh || !CachedRepo.open(repo, undefined, types).cache.has("snapshots"))
      return fromHub(false);
    try {
      return await fromHub(true);
    } catch (error) {
      // HUB_ERROR covers captive portals and broken mirrors. A system error is a read-only or full cache.
      const hubFailed = hasCode(error, "HUB_UNAVAILABLE", "HUB_ERROR");
      if (!hubFailed && !isSystemError(error) && !isBadToken(httpFailureOf(error))) throw error;
      signal?.throwIfAborted();
      const cached = await fromCache().catch(cacheMiss);
      if (cached === undefined) {
        if (hubFailed) return fromHub(false);
        throw error;
      }
      warn(`Using the cached copy of ${repo}, which may be out of date: ${messageOf(error)}`);
      return cached;
    }
  }, signal);
}
