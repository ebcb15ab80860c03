import { cpSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { Command, Option } from "commander";
import { packRoot } from "../../lib/runtime/native/prebuilds.js";
import { hostPlatform, packageRoot, toolchain } from "../../lib/base/declaration.js";
import { packagesDirectory } from "../../lib/toolchain/packages.js";
import { buildPacks, packsOf, type Profile } from "../build/cmake.js";
import { releaseProfile } from "../build/profiles.js";
import { flavoursOf } from "../build/targets.js";
import { main } from "../shell.js";
import { writeManifest } from "./manifest.js";

const prebuildify = promisify(
  createRequire(import.meta.url)("prebuildify") as (options: object, done: (error?: Error) => void) => void,
);

const remove = (path: string) => rmSync(path, { recursive: true, force: true });

/** The licences of the runtimes that the package carries, as their packages give them. */
function copyLicences(platform: string, root: string): void {
  const forWindows = toolchain.platforms[platform]!.os === "windows";
  const cudaRuntimes = forWindows ? [] : toolchain.cuda.map(({ version }) => `cudart${version[0]}`);
  for (const name of ["tvm-ffi", ...cudaRuntimes]) {
    const set = packagesDirectory(name, platform);
    for (const wheel of readdirSync(set).filter((entry) => /(tvm_ffi|runtime).*\.dist-info$/.test(entry))) {
      cpSync(join(set, wheel, "licenses"), join(root, "licenses", name), { recursive: true });
    }
  }
  const gcc = packagesDirectory(`gcc-for-${platform}`);
  cpSync(join(gcc, "share/licenses/gcc"), join(root, "licenses/libstdc++"), { recursive: true });
  if (!forWindows) return;
  // MinGW's start-up code and threads library are linked into the addon.
  for (const name of ["mingw-w64-ucrt-x86_64-crt-git", "mingw-w64-ucrt-x86_64-winpthreads-git"])
    cpSync(join(gcc, "licenses", name), join(root, "licenses", name), { recursive: true });
}

async function prebuildHost({ platform, trees, output }: Profile): Promise<void> {
  const root = join(packageRoot, "prebuilds", platform);
  mkdirSync(trees, { recursive: true });
  remove(root);
  remove(output);
  const [os, arch] = platform.split("-");
  await prebuildify({
    name: "node-kernels",
    platform: os,
    arch,
    napi: true,
    nodeGyp: join(import.meta.dirname, "cmake-js-as-gyp.js"),
    cwd: trees,
    cache: trees,
    artifacts: output,
    out: packageRoot,
  });
  copyLicences(platform, root);
  writeManifest(root);
}

/** Device code is the same for every platform, so this machine's compilers build it. */
async function prebuildPacks(flavours: string[]): Promise<void> {
  await buildPacks(releaseProfile(hostPlatform), flavours);
  for (const { name } of packsOf(flavours)) writeManifest(join(packRoot(), name));
}

const parts = ["host", "gpu"];
const { platform, only, cuda, sm } = new Command("npm run prebuild --")
  .description("Builds release binaries into prebuilds/ with the pinned compilers. Needs no GPU.")
  .addOption(
    new Option("--platform <platforms...>").choices(Object.keys(toolchain.platforms)).default([hostPlatform]),
  )
  .addOption(
    new Option("--only <parts...>", "host is each platform's core addon, and gpu the packs of device code")
      .choices(parts)
      .default(parts),
  )
  .option(
    "--cuda <majors...>",
    "CUDA versions",
    toolchain.cuda.map(({ version }) => String(version[0])),
  )
  .option("--sm <architectures...>", "GPU architectures", [...toolchain.sm.map(String), "ptx"])
  .parse()
  .opts<{ platform: string[]; only: string[]; cuda: string[]; sm: string[] }>();

await main(async () => {
  if (only.includes("host")) for (const name of platform) await prebuildHost(releaseProfile(name));
  if (only.includes("gpu")) await prebuildPacks(flavoursOf(cuda, sm));
});
