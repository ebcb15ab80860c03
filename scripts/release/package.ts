// Packs a fresh dist/ and whatever prebuilds/ holds.
import { mkdirSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { packageRoot } from "../../lib/toolchain/declaration.js";
import { buildLibrary } from "../build/library.js";
import { capture, main } from "../shell.js";
import { tarballPath } from "./tarball.js";

await main(async () => {
  // An incremental build keeps the output of sources that are gone.
  rmSync(join(packageRoot, "dist"), { recursive: true, force: true });
  await buildLibrary();
  const folder = dirname(tarballPath);
  mkdirSync(folder, { recursive: true });
  const name = capture("npm", ["pack", "--silent", "--pack-destination", folder]).trim();
  renameSync(join(folder, name), tarballPath);
  console.log(tarballPath);
});
