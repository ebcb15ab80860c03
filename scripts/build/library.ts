import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../lib/base/declaration.js";
import { ensureTvmFfi } from "../../lib/toolchain/tools.js";
import { reportFetches, run } from "../shell.js";
import { link } from "./link.js";

/** Builds what is the same on every platform: `dist/`, and the DLPack header that ours includes. */
export async function buildLibrary(): Promise<void> {
  const { includeDir } = await ensureTvmFfi(reportFetches);
  const headers = join(packageRoot, "include", "dlpack");
  rmSync(headers, { recursive: true, force: true });
  // Keeping the time stamp spares the core addon a rebuild.
  cpSync(join(includeDir, "dlpack"), headers, { recursive: true, preserveTimestamps: true });

  const tsc = join(packageRoot, "node_modules/typescript/bin/tsc");
  run(process.execPath, [tsc, "-p", "tsconfig.build.json"]);
  await link(join(packageRoot, "build", "lib"));
}
