// Installs a kernel: resolves the commit, chooses a variant, downloads and checks it, and saves a receipt
// (see receipt.ts) so that the next load can skip these steps.
import { join, posix } from "node:path";
import { KernelError } from "../base/errors.js";
import { stampOf } from "../base/files.js";
import { type Choice, chooseVariant, decideVariants, type VariantDecision } from "./variants/choose.js";
import { checkDigest, listFiles } from "./variants/digest.js";
import type { Host } from "./variants/host.js";
import type { KernelMetadata } from "./variants/metadata.js";
import { type Access, withRepoAccess } from "./access.js";
import { KERNEL_REPO_TYPES, RECORDS } from "./cache-layout.js";
import {
  beginCheckout,
  type Checkout,
  checkOut,
  type CheckoutOptions,
  describeCheckout,
  followRedirect,
  recordRefs,
  variantFiles,
  variantsOf,
  versionsOf,
} from "./checkout.js";
import { hasCode, warn } from "./failures.js";
import { applyPins, type Pin } from "./lockfile.js";
import { hostKey, type Receipt, receiptPath, redeemReceipt } from "./receipt.js";
import { isLfs, RepoCache } from "./repo-cache.js";
import type { InstallOptions, ResolvedKernel, ResolveOptions, Selector } from "./types.js";

/** How many other versions are looked at for the advice in a `NO_VARIANT` error. */
const VERSIONS_TO_SUGGEST = 4;

/** Downloads a variant and checks its folder. Returns the folder, and the stamps of its files for the receipt. */
export async function installVariant(checkout: Checkout, name: string, metadata?: KernelMetadata) {
  const { repo, commit } = checkout;
  const files = await variantFiles(checkout, name);
  await repo.install(commit, files);

  const directory = repo.cache.snapshot(commit, `build/${name}`);
  const byPath = new Map(files.map((file) => [posix.relative(`build/${name}`, file.path), file]));
  const paths = new Set(["."]);
  for (let path of byPath.keys()) for (; path !== "."; path = posix.dirname(path)) paths.add(path);
  const stamps: Receipt["stamps"] = [...paths].map((path) => [path, stampOf(join(directory, path))]);

  const stray = (await listFiles(directory)).find((path) => !byPath.has(path));
  if (stray)
    throw new KernelError("INTEGRITY", `${join(directory, stray)} is not part of ${repo.name}. Remove it.`);
  if (metadata?.digest) {
    const lfs = [...byPath].filter(([, file]) => isLfs(file));
    const known = new Map(lfs.map(([path, { oid }]) => [path, Buffer.from(oid, "hex").toString("base64")]));
    await checkDigest(directory, metadata.digest, known);
  }
  return { directory, stamps };
}

/** Other versions that have a variant for `host`. They are only named in an error, never loaded. */
async function versionsThatFit({ repo, commit }: Checkout, host: Host): Promise<number[]> {
  const fitting: number[] = [];
  const others = [...(await versionsOf(repo))].filter(([, other]) => other !== commit);
  for (const [version, other] of others.slice(0, VERSIONS_TO_SUGGEST)) {
    const variants = await variantsOf({ repo, commit: other, selector: { version } });
    if ((await decideVariants(variants, host)).some(({ accepted }) => accepted)) fitting.push(version);
  }
  return fitting;
}

async function choose(checkout: Checkout, host: Host): Promise<Choice> {
  try {
    return await chooseVariant(await variantsOf(checkout), host, describeCheckout(checkout));
  } catch (error) {
    if (!hasCode(error, "NO_VARIANT")) throw error;
    const [version] = await versionsThatFit(checkout, host).catch(() => []);
    if (version === undefined) throw error;
    const advice = `Version ${version} has one: ask for { version: ${version} }, after checking its API.`;
    throw new KernelError("NO_VARIANT", `${error.message}\n${advice}`);
  }
}

async function installChoice(checkout: Checkout, host: Host): Promise<ResolvedKernel> {
  const { repo, commit, selector } = checkout;
  const { variant, metadata } = await choose(checkout, host);
  const { directory, stamps } = await installVariant(checkout, variant.name, metadata);
  await repo.cache.record(
    receiptPath(commit, host),
    JSON.stringify({ variant, metadata, stamps } satisfies Receipt),
  );
  if (
    Object.values(metadata.provenance ?? {}).some((state) => (state as { dirty?: boolean } | null)?.dirty)
  ) {
    warn(`${describeCheckout(checkout)} was built from sources with uncommitted changes.`);
  }
  const version = selector.version ?? metadata.version;
  return { repo: repo.name, directory, variant, version, revision: commit, metadata };
}

/** The record of the commit that this version or revision last loaded for this kind of machine. */
function lastLoadPath({ version, revision }: Selector, host: Host): string {
  return `${RECORDS}/last/${hostKey(host)}/@${encodeURIComponent(revision ?? (version === undefined ? "" : `v${version}`))}`;
}

async function load(
  name: string,
  selector: Selector,
  host: Host,
  options: CheckoutOptions,
): Promise<ResolvedKernel> {
  const first = await beginCheckout(name, selector, options);
  const { version } = first.selector;
  const known = redeemReceipt(name, first.commit, host, { version, trustRemoteCode: true });
  const checkout = known ? first : await followRedirect(first, options);
  const kernel = known ?? (await installChoice(checkout, host));
  await recordRefs(checkout);
  if (first.ref) await first.repo.cache.record(lastLoadPath(selector, host), first.commit);
  if (first.ref && version !== undefined) {
    const [newest = version] = (await versionsOf(first.repo)).keys();
    if (newest > version) warn(`Version ${version} of ${name} is in use; version ${newest} is available.`);
  }
  return kernel;
}

/** The offline fallback when a ref points at a commit whose cached variants are for another GPU, or for Python. */
async function lastLoadedCommit(name: string, selector: Selector, host: Host): Promise<string | undefined> {
  const read = KERNEL_REPO_TYPES.map((type) =>
    new RepoCache(type, name).readCommit(lastLoadPath(selector, host)),
  );
  return (await Promise.all(read)).find(Boolean);
}

function accessFor(repo: string, options: ResolveOptions, pins: readonly Pin[]): Access {
  const target = applyPins(repo, options, pins);
  const revision = target.commit ?? target.revision;
  const flag = revision
    ? ` --revision ${revision}`
    : target.version === undefined
      ? ""
      : ` --version ${target.version}`;
  const remedy = `With the Hub in reach, run \`node-kernels download ${repo}${flag}\`; the cache can then be copied here.`;
  return { ...options, repo, target, remedy };
}

export function installKernel(
  repo: string,
  host: Host,
  options: InstallOptions & Pick<Access, "fresh">,
  pins: readonly Pin[],
): Promise<ResolvedKernel> {
  const access = accessFor(repo, options, pins);
  return withRepoAccess(access, async (open, cached) => {
    const checkoutOptions = {
      open,
      pins,
      trustRemoteCode: options.trustRemoteCode,
      trusted: options.trusted,
    };
    try {
      return await load(repo, options, host, checkoutOptions);
    } catch (error) {
      if (!cached || access.target.commit || !hasCode(error, "NOT_CACHED", "NO_VARIANT")) throw error;
      const commit = await lastLoadedCommit(repo, options, host);
      if (!commit) throw error;
      const pin = { ...access.target, repo, commit };
      return load(repo, options, host, { ...checkoutOptions, pins: [pin, ...pins] });
    }
  });
}

/** Runs `task` on a kernel's commit without asking for trust: it must fetch no code. */
export function inspectKernel<T>(
  repo: string,
  options: ResolveOptions,
  pins: readonly Pin[],
  task: (checkout: Checkout) => Promise<T>,
): Promise<T> {
  // The cache knows only the variants that were fetched, so even a pinned commit is looked up on the Hub first.
  const access = { ...accessFor(repo, options, pins), target: {} };
  return withRepoAccess(access, async (open) =>
    task(await checkOut(repo, options, { open, pins, trustRemoteCode: true })),
  );
}

export function listHubVariants(
  repo: string,
  host: Host,
  options: ResolveOptions,
  pins: readonly Pin[],
): Promise<VariantDecision[]> {
  return inspectKernel(repo, options, pins, async (checkout) =>
    decideVariants(await variantsOf(checkout), host),
  );
}
