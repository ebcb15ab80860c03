import { KernelError } from "../base/errors.js";
import { hostPlatform, toolchain } from "../base/declaration.js";
import { pinnedLibtorches } from "../toolchain/libtorch.js";
import { declared } from "../toolchain/packages.js";
import { compareVersions, formatVariantName, type Version } from "../hub/variants/index.js";
import type { BinaryVariant } from "../hub/variants/name.js";
import type { KernelConfig } from "./build-config.js";
import { invalidProject, type Project } from "./project.js";

/** One variant that this machine can build. */
export interface Target {
  readonly name: string;
  readonly backend: Backend;
  /** The toolkit's version, for the CUDA back end. */
  readonly cuda?: Version;
  /** The torch release whose headers and libraries a `[torch]` project is built with. */
  readonly torch?: Version;
  /** The oldest torch that the variant runs on, if it uses the stable ABI. */
  readonly stableAbi?: Version;
}

export const BACKENDS = ["cuda", "cpu"] as const;
export type Backend = (typeof BACKENDS)[number];

/** As many as kernel-builder publishes. Each costs a download of its libtorch and a full compilation. */
const DEFAULT_TORCH_RELEASES = 2;

/** Whether the variant uses libtorch's C++ interface, and so runs on one torch release only. */
const isClassic = ({ torch, stableAbi }: Target): boolean => torch !== undefined && !stableAbi;

function parseVersion(text: string): Version {
  const [major = 0, minor = 0] = text.split(".").map(Number);
  return [major, minor];
}

function isWithin(version: Version, { minver, maxver }: { minver?: string; maxver?: string }): boolean {
  const comparedTo = (bound?: string) => (bound ? compareVersions(version, parseVersion(bound)) : 0);
  return comparedTo(minver) >= 0 && comparedTo(maxver) <= 0;
}

/** The kernels that go into a variant, by their names in `build.toml`. */
export function kernelsOf(project: Project, { backend, cuda }: Target): [string, KernelConfig][] {
  return Object.entries(project.kernels).filter(([, kernel]) => {
    const minver = kernel.backend === "cuda" ? kernel["cuda-minver"] : undefined;
    return kernel.backend === backend && (!cuda || isWithin(cuda, { minver }));
  });
}

/** The variants for one back end and CUDA version: one for each torch release if they are classic, else one. */
function targetsFor({ framework, binding }: Project, backend: Backend, cuda?: Version): Target[] {
  const { os, cpu } = declared("supported platform", toolchain.platforms, hostPlatform);
  if (os !== "linux")
    throw new KernelError("NO_TOOLCHAIN", "Kernels can be built only on Linux or in WSL 2.");
  const target = (abi: Pick<BinaryVariant, "abi" | "abiVersion" | "cxx11Abi">): Target => ({
    name: formatVariantName({ ...abi, backend, backendVersion: cuda, cpu, os }),
    backend,
    cuda,
  });
  if (framework === "tvm-ffi") return [target({ abi: "tvm-ffi", abiVersion: toolchain.tvmFfi })];

  const releases = pinnedLibtorches().filter(({ version }) => isWithin(version, binding));
  const setting = binding["stable-abi"];
  const stable = typeof setting === "object" ? setting[backend] : setting;
  if (stable) {
    const newest = releases.find(({ version }) => isWithin(version, { minver: stable }));
    const stableAbi = parseVersion(stable);
    const variant = target({ abi: "torch-stable", abiVersion: stableAbi });
    return newest ? [{ ...variant, torch: newest.version, stableAbi }] : [];
  }
  // A classic variant shares libtorch's CUDA runtime, so the two need the same major version.
  return releases
    .filter((release) => !cuda || release.cuda[0] === cuda[0])
    .map(({ version }) => ({
      ...target({ abi: "torch", abiVersion: version, cxx11Abi: true }),
      torch: version,
    }));
}

/** Every variant that can be built of the project on this platform, the CPU's first. */
function targetsOf(project: Project): Target[] {
  const { backends, cuda: bounds } = project.general;
  const versions = toolchain.cuda.map(({ version }) => version);
  const targets = [
    ...targetsFor(project, "cpu"),
    ...versions.flatMap((cuda) => (isWithin(cuda, bounds) ? targetsFor(project, "cuda", cuda) : [])),
  ].filter(({ backend }) => backends.includes(backend));
  if (targets.length > 0) return targets;
  const releases = pinnedLibtorches().map(({ version, cuda }) => `${version.join(".")} (CUDA ${cuda[0]})`);
  throw invalidProject(
    project.directory,
    `no variant fits general.backends (${backends.join(", ")}) and the version bounds. node-kernels builds for ` +
      `cpu, and for cuda ${versions.map((version) => version.join(".")).join(" and ")}` +
      `${project.framework === "torch" ? `, with torch ${releases.join(", ")}` : ""}.`,
  );
}

/** A variant answers to its name, and to any run of that name's parts: `torch216`, `torch216-cxx11-cpu`, `cu130`. */
const answersTo = (target: Target, name: string) =>
  name === target.backend || `-${target.name}-`.includes(`-${name}-`);

/** Of the classic variants, only those for each back end's newest torch releases are built unless asked for. */
function defaultsAmong(targets: readonly Target[]): Target[] {
  const rank = (target: Target) =>
    targets.filter(({ backend }) => backend === target.backend).indexOf(target);
  return targets.filter((target) => !isClassic(target) || rank(target) < DEFAULT_TORCH_RELEASES);
}

/** For each of `wanted`, the default variants that answer to it, or else any that do. No name selects the defaults. */
export function selectTargets(project: Project, wanted: readonly string[] = []): Target[] {
  const targets = targetsOf(project);
  const defaults = defaultsAmong(targets);
  const selected = wanted.flatMap((name) => {
    const matches = targets.filter((target) => answersTo(target, name));
    const usual = matches.filter((target) => defaults.includes(target));
    if (matches.length > 0) return usual.length > 0 ? usual : matches;
    throw new KernelError(
      "NO_VARIANT",
      `${project.general.name} has no variant ${JSON.stringify(name)}. Choose from:` +
        targets.map((target) => `\n  ${target.name}`).join(""),
    );
  });
  return wanted.length === 0 ? defaults : targets.filter((target) => selected.includes(target));
}
