// What is wrong with a package's binaries, as far as reading them shows.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { toolchain } from "../../lib/base/declaration.js";
import { checkAbi, describeViolation } from "../../lib/builder/abi-check.js";
import { readElf } from "../../lib/loaders/elf/index.js";
import { PACK_INDEX, type PackIndex } from "../../lib/runtime/native/pack.js";
import { packsOf } from "../build/cmake.js";
import { mingwProgram } from "../build/profiles.js";
import { capture } from "../shell.js";
import { hashFiles, unrecordedFiles } from "./manifest.js";

/** Kernels that only Hopper has, that Hopper replaces, or that need bfloat16 instructions. */
const ARCHITECTURE_SPECIFIC = /hopper|tile_counter|(clustered|persistent)_matmul|portable_project|_bf16(_|$)/;

const ADDON = "node-kernels.node";

const manifestFaults = (folder: string) =>
  unrecordedFiles(folder).map((path) => `${path} is not as \`npm run prebuild\` left it`);

/** What every Windows 10 has. */
const WINDOWS_LIBRARY = /^(kernel32|api-ms-win-crt-[\w-]+)\.dll$/i;

async function windowsFaults(folder: string): Promise<string[]> {
  const headers = capture(await mingwProgram("objdump"), ["-p", join(folder, ADDON)]);
  return [...headers.matchAll(/DLL Name: (\S+)/g)]
    .filter(([, name]) => !WINDOWS_LIBRARY.test(name!))
    .map(([, name]) => `${ADDON} links ${name}, which is no part of Windows`);
}

function linuxFaults(folder: string, platform: string): string[] {
  const binaries = Object.keys(hashFiles(folder)).filter((path) => /\.(node|so)(\.\d+)?$/.test(path));
  return binaries.flatMap((path) => {
    const { machine, needed } = readElf(join(folder, path));
    const faults = checkAbi(join(folder, path)).map(describeViolation);
    if (!platform.endsWith(`-${machine}`)) faults.push(`is for ${machine}`);
    if (needed.some((name) => /^libcuda(rt)?\.so/.test(name)))
      faults.push("links the driver or the CUDA runtime");
    return faults.map((fault) => `${path} ${fault}`);
  });
}

export async function platformFaults(prebuilds: string, platform: string): Promise<string[]> {
  const folder = join(prebuilds, platform);
  if (!existsSync(join(folder, ADDON))) return [`${platform}: the core addon is missing`];
  const forLinux = toolchain.platforms[platform]?.os === "linux";
  // MinGW's programs exist only for x64.
  const faults = forLinux
    ? linuxFaults(folder, platform)
    : process.arch === "x64"
      ? await windowsFaults(folder)
      : [];
  return [...manifestFaults(folder), ...faults].map((fault) => `${platform}: ${fault}`);
}

/** Each pack must have the kernels of the others, but for those that only some architectures have. */
export function packFaults(root: string, requiredFlavours: string[]): string[] {
  const present = existsSync(root) ? readdirSync(root) : [];
  const commonKernels = present.map((name) => {
    const { modules } = JSON.parse(readFileSync(join(root, name, PACK_INDEX), "utf8")) as PackIndex;
    const kernels = modules.flatMap((module) => module.kernels);
    return kernels.filter((symbol) => !ARCHITECTURE_SPECIFIC.test(symbol));
  });
  const everyKernel = [...new Set(commonKernels.flat())];
  return [
    ...packsOf(requiredFlavours).flatMap(({ name }) => (present.includes(name) ? [] : `${name} is missing`)),
    ...present.flatMap((name, index) => {
      const lacking = everyKernel.filter((symbol) => !commonKernels[index]!.includes(symbol));
      const faults = [...manifestFaults(join(root, name)), ...lacking.map((symbol) => `lacks ${symbol}`)];
      return faults.map((fault) => `${name}: ${fault}`);
    }),
  ];
}
