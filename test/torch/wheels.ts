import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { useHub, variantFiles } from "../support/hub/index.js";

/**
 * Starts a Hub whose repo `wheels/ops` has one variant: files of pinned wheels, unchanged and under their own paths.
 * `packages` names a set in toolchain.json. A path that ends with a slash stands for the files in that folder.
 */
export async function publishWheelFiles(variant: string, packages: string, paths: string[]) {
  const root = await ensurePackages(packages);
  const files = paths
    .flatMap((path) => (path.endsWith("/") ? readdirSync(join(root, path)).map((name) => path + name) : path))
    .map((path) => [path, readFileSync(join(root, path))]);
  const hub = await useHub();
  hub.publish("wheels/ops", variantFiles(variant, { binary: null, files: Object.fromEntries(files) }));
}

export const mappedTorchLibraries = () =>
  readFileSync("/proc/self/maps", "utf8").match(/\blib(torch(_\w+)?\.so|c10|python)/g) ?? [];
