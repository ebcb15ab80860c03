// Resolves a repo's name and a version or revision to one commit, and lists that commit's variants.
import * as v from "valibot";
import { parseDocument } from "../base/document.js";
import { KernelError } from "../base/errors.js";
import type { VariantSet } from "./variants/choose.js";
import { isBytecode } from "./variants/digest.js";
import { METADATA_FILE, parseMetadata } from "./variants/metadata.js";
import type { OpenRepo } from "./access.js";
import { isCommit, isRepoId, isSafePath } from "./cache-layout.js";
import type { DeclaredTrust } from "./declared-trust.js";
import { hasCode, ignoring, warn } from "./failures.js";
import { applyPins, type Pin, type Target } from "./lockfile.js";
import type { Repo } from "./repo.js";
import type { RepoFile, Selector } from "./types.js";

const STATUS_FILE = "kernel-status.toml";

const statusSchema = v.object({
  kind: v.literal("redirect"),
  destination: v.custom<string>(isRepoId, 'not a repo id of the form "owner/name"'),
  revision: v.optional(v.pipe(v.string(), v.check(isSafePath, "not a revision"))),
});

/** A repo at one commit. */
export interface Checkout {
  repo: Repo;
  commit: string;
  /** The version or revision that was resolved. If the caller gave neither, this is the default that applied. */
  selector: Selector;
  /** The branch or tag that points at the commit. Unset if the commit came from a pin. */
  ref?: string;
  /** The checkout whose `kernel-status.toml` led here. */
  redirectedFrom?: Checkout;
}

export interface CheckoutOptions {
  open: OpenRepo;
  pins: readonly Pin[];
  /** Skips the trust check. Callers that download no code also set this. */
  trustRemoteCode?: boolean;
  trusted?: DeclaredTrust;
}

/** The commit of each `vN` branch, newest version first. */
export async function versionsOf(repo: Repo): Promise<Map<number, string>> {
  const versions = [...(await repo.branches())].filter(([name]) => /^v(0|[1-9]\d{0,8})$/.test(name));
  return new Map(
    versions.map(([name, commit]) => [Number(name.slice(1)), commit] as const).sort(([a], [b]) => b - a),
  );
}

async function findCommit(repo: Repo, { commit, version, revision }: Target): Promise<Checkout> {
  if (commit) return { repo, commit: await repo.commitOf(commit), selector: { version, revision } };
  if (revision === undefined) {
    const versions = [...(await versionsOf(repo)).keys()];
    version ??= versions[0];
    if (version === undefined) revision = "main";
    else if (!versions.includes(version)) {
      throw repo.missing(
        `version ${version} (${versions.length > 0 ? `only ${versions.join(", ")}` : "nor any other"})`,
      );
    }
  }
  const ref = revision ?? `v${version}`;
  return { repo, commit: await repo.commitOf(ref), selector: { version, revision }, ref };
}

async function redirectOf({
  repo,
  commit,
}: Checkout): Promise<v.InferOutput<typeof statusSchema> | undefined> {
  const file = (await repo.list(commit, "", false)).files.find(({ path }) => path === STATUS_FILE);
  if (!file) return undefined;
  await repo.install(commit, [file]);
  const { parse } = await import("smol-toml");
  return parseDocument(await repo.read(commit, file), parse, statusSchema, `${STATUS_FILE} of ${repo.name}`);
}

async function checkTrust(repo: Repo, options: CheckoutOptions): Promise<void> {
  if (options.trustRemoteCode !== true) await repo.checkTrust(options.trusted ?? []);
}

/** Finds the commit that is asked for and checks its publisher, before anything of the repo is fetched. */
export async function beginCheckout(
  name: string,
  selector: Selector,
  options: CheckoutOptions,
): Promise<Checkout> {
  const target = applyPins(name, selector, options.pins);
  const repo = await options.open(name, target.commit ?? target.revision);
  const checkout = await findCommit(repo, target).catch(async (error: unknown) => {
    // A repo that has moved may have lost its version branches, and keep only kernel-status.toml on main.
    if (target.commit || target.version === undefined || !hasCode(error, "NOT_FOUND", "NOT_CACHED"))
      throw error;
    const main = await findCommit(repo, { revision: "main" }).catch(ignoring("NOT_FOUND", "NOT_CACHED"));
    if (!main || !(await redirectOf(main))) throw error;
    return { ...main, selector: { version: target.version } };
  });
  await checkTrust(repo, options);
  return checkout;
}

/** Follows `kernel-status.toml` for one hop. The destination's publisher must be trusted in its own right. */
export async function followRedirect(from: Checkout, options: CheckoutOptions): Promise<Checkout> {
  const redirect = await redirectOf(from);
  if (!redirect) return from;
  const { destination, revision } = redirect;
  const { version } = from.selector;
  const enter = (selector: Selector) => beginCheckout(destination, selector, options);
  // Prefer the same version at the destination, which has the same API. The file format's default is main.
  const keepVersion = revision === undefined && version !== undefined;
  const sameVersion = keepVersion
    ? await enter({ version }).catch(ignoring("NOT_FOUND", "NOT_CACHED"))
    : undefined;
  const to = sameVersion ?? (await enter({ revision: revision ?? "main" }));
  if (await redirectOf(to)) {
    const message = `${from.repo.name} redirects to ${destination}, which redirects again. Ask for ${destination} itself.`;
    throw new KernelError("HUB_ERROR", message);
  }
  warn(`${from.repo.name} has moved; using ${describeCheckout(to)}.`);
  return { ...to, redirectedFrom: from };
}

export async function checkOut(
  name: string,
  selector: Selector,
  options: CheckoutOptions,
): Promise<Checkout> {
  return followRedirect(await beginCheckout(name, selector, options), options);
}

/** Writes `refs/BRANCH`, by which offline loads (ours and Python's) find the commit. Call it after the download. */
export async function recordRefs({ repo, commit, ref, selector, redirectedFrom }: Checkout): Promise<void> {
  if (redirectedFrom) await recordRefs(redirectedFrom);
  if (ref) return repo.cache.record(`refs/${ref}`, commit);
  // A pinned commit may be older than the branch's head, so it never overwrites an existing ref.
  const pinned = selector.version === undefined ? selector.revision : `v${selector.version}`;
  if (pinned && !isCommit(pinned) && !repo.cache.has(`refs/${pinned}`))
    await repo.cache.record(`refs/${pinned}`, commit);
}

export function describeCheckout({ repo, commit, selector }: Checkout): string {
  const { version, revision = commit } = selector;
  return `${repo.name} (${version === undefined ? `revision ${revision}` : `version ${version}`})`;
}

/** The files of one variant. Only that folder is listed: large repos have thousands of files. */
export async function variantFiles({ repo, commit }: Checkout, name: string): Promise<RepoFile[]> {
  return (await repo.list(commit, `build/${name}`, true)).files.filter(({ path }) => !isBytecode(path));
}

export async function variantsOf(checkout: Checkout): Promise<VariantSet> {
  const { repo, commit } = checkout;
  return {
    names: (await repo.list(commit, "build", false)).folders,
    async metadata(name) {
      const files = await variantFiles(checkout, name);
      repo.checkAvailable(commit, files);
      const file = files.find(({ path }) => path === `build/${name}/${METADATA_FILE}`);
      if (!file) throw new KernelError("INVALID_FILE", `build/${name} has no ${METADATA_FILE}`);
      return parseMetadata(await repo.read(commit, file), file.path);
    },
  };
}
