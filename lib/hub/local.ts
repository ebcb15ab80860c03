import { join } from "node:path";
import { KernelError } from "../base/errors.js";
import { chooseVariant, decideVariants, type VariantDecision } from "./variants/choose.js";
import { checkDigest } from "./variants/digest.js";
import { findVariants } from "./variants/folder.js";
import type { Host } from "./variants/host.js";
import { reportingErrors } from "./failures.js";
import type { ResolvedKernel } from "./types.js";

export function openLocalKernel(path: string, host: Host): Promise<ResolvedKernel> {
  return reportingErrors(async () => {
    if (typeof path !== "string" || path === "") {
      throw new KernelError(
        "INVALID_ARGUMENT",
        "A local kernel is named by the path of its folder, as a string.",
      );
    }
    const folder = await findVariants(path);
    const { variant, metadata } = await chooseVariant(folder, host, folder.directory);
    const directory = join(folder.directory, variant.name);
    if (metadata.digest) await checkDigest(directory, metadata.digest);
    return { repo: path, directory, variant, version: metadata.version, metadata };
  });
}

export async function listLocalVariants(path: string, host: Host): Promise<VariantDecision[]> {
  return decideVariants(await findVariants(path), host);
}
