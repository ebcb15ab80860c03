// Packs a fresh dist/ and whatever prebuilds/ holds.
import { cpSync, existsSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { packageRoot, readPackageManifest } from "../../lib/base/declaration.js";
import { buildLibrary } from "../build/library.js";
import { capture, inScratchFolder, main } from "../shell.js";
import { tarballPath } from "./tarball.js";

/**
 * Copies the published files to `folder`, with a manifest that has no scripts. The checkout needs `prepare`, which
 * builds an install from a git URL, but the tarball is already built and does not carry the scripts' sources.
 */
function stage(folder: string): void {
  const manifest = readPackageManifest();
  for (const path of ["README.md", "LICENSE", ...manifest.files]) {
    if (existsSync(join(packageRoot, path)))
      cpSync(join(packageRoot, path), join(folder, path), { recursive: true });
  }
  const published = { ...manifest, scripts: undefined, devDependencies: undefined };
  writeFileSync(join(folder, "package.json"), `${JSON.stringify(published, null, 2)}\n`);
}

await main(async () => {
  await buildLibrary();
  const destination = dirname(tarballPath);
  mkdirSync(destination, { recursive: true });
  await inScratchFolder((folder) => {
    stage(folder);
    const name = capture("npm", ["pack", "--silent", "--pack-destination", destination, folder]).trim();
    renameSync(join(destination, name), tarballPath);
  });
  console.log(tarballPath);
});
