// What the `info` and `versions` commands show. Only listings and metadata are fetched.
import { decideVariants, type VariantDecision, type VariantSet } from "./variants/choose.js";
import { findVariants } from "./variants/folder.js";
import type { Host } from "./variants/host.js";
import type { KernelMetadata } from "./variants/metadata.js";
import { withRepoAccess } from "./access.js";
import { checkRequest } from "./cache-layout.js";
import { variantsOf, versionsOf } from "./checkout.js";
import { ignoring } from "./failures.js";
import { inspectKernel } from "./install.js";
import { projectPins } from "./project-pins.js";
import type { RepoType, Selector } from "./types.js";

export interface KernelDescription {
  /** The repo, or the folder of a local kernel. */
  source: string;
  repoType?: RepoType;
  commit?: string;
  /** The metadata of the best-ranked variant that has a readable one. */
  metadata?: KernelMetadata;
  variants: VariantDecision[];
}

async function describe(
  set: VariantSet,
  host: Host,
): Promise<Pick<KernelDescription, "metadata" | "variants">> {
  const variants = await decideVariants(set, host);
  for (const { name } of variants) {
    const metadata = await set.metadata(name).catch(ignoring("INVALID_FILE", "NOT_CACHED"));
    if (metadata) return { metadata, variants };
  }
  return { variants };
}

export async function describeLocalKernel(path: string, host: Host): Promise<KernelDescription> {
  const folder = await findVariants(path);
  return { source: folder.directory, ...(await describe(folder, host)) };
}

export function describeHubKernel(name: string, host: Host, selector: Selector): Promise<KernelDescription> {
  checkRequest(name, selector);
  return inspectKernel(name, selector, projectPins(), async (checkout) => {
    const { repo, commit } = checkout;
    return {
      source: repo.name,
      repoType: repo.cache.type,
      commit,
      ...(await describe(await variantsOf(checkout), host)),
    };
  });
}

/** Each version with its variants, newest first. */
export function describeVersions(name: string, host: Host) {
  checkRequest(name);
  return withRepoAccess({ repo: name, target: {}, remedy: "Unset it to ask the Hub." }, async (open) => {
    const repo = await open(name);
    if ((await repo.branches()).size === 0) throw repo.missing("branch");
    const versions: { version: number; commit: string; variants: VariantDecision[] }[] = [];
    for (const [version, commit] of await versionsOf(repo)) {
      const variants = await decideVariants(await variantsOf({ repo, commit, selector: { version } }), host);
      versions.push({ version, commit, variants });
    }
    return versions;
  });
}
