import { existsSync } from "node:fs";
import { join } from "node:path";
import { checkAbi, describeViolation } from "../../lib/builder/abi-check.js";
import { readElf } from "../../lib/elf/index.js";
import { parseFlavour } from "../../lib/native/flavours.js";
import { installedFlavours, KERNEL_ADDON } from "../../lib/native/prebuilds.js";
import { ensureProgram } from "../../lib/toolchain/tools.js";
import { architectureOf } from "../build/cmake.js";
import { capture, reportFetches } from "../shell.js";
import { hashFiles, unrecordedFiles } from "./manifest.js";

const EXPORT_PREFIX = "__tvm_ffi_";

/** The ops that each flavour in a platform's folder exports. */
export function opsByFlavour(root: string): Record<string, string[]> {
  const opsOf = (flavour: string) =>
    readElf(join(root, flavour, KERNEL_ADDON))
      .exports.filter((name) => name.startsWith(EXPORT_PREFIX))
      .map((name) => name.slice(EXPORT_PREFIX.length));
  return Object.fromEntries(installedFlavours(root).map((flavour) => [flavour, opsOf(flavour)]));
}

function binaryFaults(root: string, platform: string): string[] {
  const binaries = Object.keys(hashFiles(root)).filter((path) => /\.(node|so)(\.\d+)?$/.test(path));
  return binaries.flatMap((path) => {
    const { machine, needed } = readElf(join(root, path));
    const faults = checkAbi(join(root, path)).map(describeViolation);
    if (!platform.endsWith(`-${machine}`)) faults.push(`is for ${machine}`);
    if (needed.some((name) => name.startsWith("libcuda.so"))) faults.push("links the driver");
    return faults.map((fault) => `${path} ${fault}`);
  });
}

async function deviceCodeFaults(root: string): Promise<string[]> {
  const flavours = installedFlavours(root).flatMap((name) => parseFlavour(name) ?? []);
  const ops = opsByFlavour(root);
  const everyOp = [...new Set(flavours.flatMap(({ name }) => ops[name] ?? []))];
  const cuobjdump = await ensureProgram("cuobjdump", reportFetches);
  return flavours.flatMap((flavour) => {
    const listing = capture(cuobjdump, ["--list-elf", "--list-ptx", join(root, flavour.name, KERNEL_ADDON)]);
    const found = [...new Set(listing.match(/sm_\w+\.(cubin|ptx)/g))].join(", ");
    const expected = flavour.ptx ? `sm_${flavour.sm}.ptx` : `${architectureOf(flavour)}.cubin`;
    const lacking = everyOp.filter((op) => !ops[flavour.name]?.includes(op));
    return [
      ...(found === expected ? [] : [`${flavour.name} holds ${found || "no device code"}, not ${expected}`]),
      ...lacking.map((op) => `${flavour.name} lacks the op ${op}`),
    ];
  });
}

/** What is wrong with one platform's binaries, as far as reading them shows. */
export async function prebuildFaults(root: string, platform: string, required: string[]): Promise<string[]> {
  if (!existsSync(join(root, "node-kernels.node"))) return [`${platform}: the core addon is missing`];
  const present = installedFlavours(root);
  const faults = [
    ...required.filter((flavour) => !present.includes(flavour)).map((flavour) => `${flavour} is missing`),
    ...unrecordedFiles(root).map((path) => `${path} is not as \`npm run prebuild\` left it`),
    ...binaryFaults(root, platform),
    ...(await deviceCodeFaults(root)),
  ];
  return faults.map((fault) => `${platform}: ${fault}`);
}
