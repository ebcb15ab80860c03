// Fills the cache ahead of time: for images, air-gapped hosts and checks.
import { KernelError } from "../base/errors.js";
import type { Host } from "./variants/host.js";
import { withRepoAccess } from "./access.js";
import { checkRequest } from "./cache-layout.js";
import { checkOut, describeCheckout, recordRefs, variantsOf } from "./checkout.js";
import { ignoring } from "./failures.js";
import { installKernel, installVariant } from "./install.js";
import type { Pin } from "./lockfile.js";
import { projectPins } from "./project-pins.js";
import type { InstallOptions } from "./types.js";

/** The variant that a machine would load, the ones named, or all. */
export type VariantSelection = Host | readonly string[] | "all";

export interface FetchedVariant {
  repo: string;
  commit: string;
  variant: string;
  directory: string;
}

export async function prefetchKernel(
  repo: string,
  selection: VariantSelection,
  options: InstallOptions,
  pins: readonly Pin[] = projectPins(),
): Promise<FetchedVariant[]> {
  checkRequest(repo, options);
  if (selection !== "all" && "cpu" in selection) {
    const {
      repo: source,
      revision,
      variant,
      directory,
    } = await installKernel(repo, selection, { ...options, fresh: true }, pins);
    return [{ repo: source, commit: revision!, variant: variant.name, directory }];
  }
  const { trustRemoteCode, trusted } = options;
  const access = { ...options, repo, target: {}, fresh: true, remedy: "Unset it to download." };
  return withRepoAccess(access, async (open) => {
    const checkout = await checkOut(repo, options, { open, pins, trustRemoteCode, trusted });
    const variants = await variantsOf(checkout);
    const names = selection === "all" ? variants.names : selection;
    const unknown = names.find((name) => !variants.names.includes(name));
    if (unknown !== undefined || names.length === 0) {
      const message = `${describeCheckout(checkout)} has no variant ${unknown ?? "at all"}.`;
      throw new KernelError("NO_VARIANT", [message, ...variants.names].join("\n  "));
    }
    const fetched: FetchedVariant[] = [];
    for (const variant of names) {
      // Old builds have no metadata, and so no digest; their files are still held to the Hub's hashes.
      const metadata = await variants.metadata(variant).catch(ignoring("INVALID_FILE"));
      const { directory } = await installVariant(checkout, variant, metadata);
      fetched.push({ repo: checkout.repo.name, commit: checkout.commit, variant, directory });
    }
    await recordRefs(checkout);
    return fetched;
  });
}
