import { cpSync, existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { Command, Option } from "commander";
import { installedFlavours } from "../../lib/native/prebuilds.js";
import { hostPlatform, packageRoot, toolchain } from "../../lib/toolchain/declaration.js";
import { packagesDirectory } from "../../lib/toolchain/packages.js";
import { buildNative, type Profile } from "../build/cmake.js";
import { releaseProfile } from "../build/profiles.js";
import { flavoursOf } from "../build/targets.js";
import { main } from "../shell.js";
import { MANIFEST, writeManifest } from "./manifest.js";

const prebuildify = promisify(
  createRequire(import.meta.url)("prebuildify") as (options: object, done: (error?: Error) => void) => void,
);

const remove = (path: string) => rmSync(path, { recursive: true, force: true });

/** The licences of the runtimes that the package carries, as their wheels give them. */
function copyLicences(platform: string, root: string): void {
  for (const name of ["tvm-ffi", ...toolchain.cuda.map(({ version }) => `cudart${version[0]}`)]) {
    const set = packagesDirectory(name, platform);
    for (const wheel of readdirSync(set).filter((entry) => /(tvm_ffi|runtime).*\.dist-info$/.test(entry))) {
      cpSync(join(set, wheel, "licenses"), join(root, "licenses", name), { recursive: true });
    }
  }
}

async function prebuildCore({ platform, trees, output }: Profile, root: string): Promise<void> {
  // Released flavours stay. All else is replaced, or was left by `npm run build`.
  const released = installedFlavours(root).filter((name) => existsSync(join(root, name, MANIFEST)));
  for (const entry of existsSync(root) ? readdirSync(root) : []) {
    if (!released.includes(entry)) remove(join(root, entry));
  }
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
  writeManifest(root, platform);
}

async function prebuildFlavours(profile: Profile, root: string, flavours: string[]): Promise<void> {
  await buildNative(profile, flavours);
  for (const flavour of flavours) {
    remove(join(root, flavour));
    cpSync(join(profile.output, flavour), join(root, flavour), { recursive: true });
    writeManifest(root, profile.platform, flavour);
  }
}

const parts = ["host", "gpu"];
const { platform, only, cuda, sm } = new Command("npm run prebuild --")
  .description("Builds release binaries into prebuilds/ with the pinned compilers. Needs no GPU.")
  .addOption(
    new Option("--platform <platforms...>").choices(Object.keys(toolchain.platforms)).default([hostPlatform]),
  )
  .addOption(
    new Option("--only <parts...>", "host is the core addon and the CPU kernels")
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
  const flavours = [
    ...(only.includes("host") ? ["cpu"] : []),
    ...(only.includes("gpu") ? flavoursOf(cuda, sm) : []),
  ];
  for (const profile of platform.map(releaseProfile)) {
    const root = join(packageRoot, "prebuilds", profile.platform);
    mkdirSync(profile.trees, { recursive: true });
    if (only.includes("host")) await prebuildCore(profile, root);
    await prebuildFlavours(profile, root, flavours);
  }
});
