// The pinned releases of libtorch, as package sets. Each is taken from PyTorch's wheel in three parts, so that a CPU
// kernel does not wait for the CUDA libraries, nor any kernel for the headers.
import { readdirSync } from "node:fs";
import { hostPlatform, type PackageSet, platformsWith, toolchain } from "../base/declaration.js";
import type { Version } from "../base/version.js";
import { toolchainDirectory } from "./directory.js";

export interface PinnedLibtorch {
  readonly version: Version;
  readonly cuda: Version;
}

export type LibtorchPart = "cpu" | "cuda" | "headers";

const versionOf = (release: string) => release.split(".", 2).map(Number) as [number, number];

/** Newest first. */
export function pinnedLibtorches(platform = hostPlatform): PinnedLibtorch[] {
  return toolchain.libtorch
    .filter((series) => platformsWith("libtorch", series).includes(platform))
    .flatMap(({ torch, cuda }) => torch.map((release) => ({ version: versionOf(release), cuda })));
}

/** The name of a package set. Its files keep the wheel's paths: `torch/lib` and `torch/include`. */
export function libtorchSet(version: Version, part: LibtorchPart): string {
  return `libtorch-${version.join(".")}-${part}`;
}

/** The parts of each pinned release that are on this machine, by the release. Newest first. */
export function fetchedLibtorchParts(): [PinnedLibtorch, LibtorchPart[]][] {
  let names: string[] = [];
  try {
    names = readdirSync(toolchainDirectory());
  } catch {
    // With no such folder, or no home folder, nothing has been fetched.
  }
  // A finished set's folder ends with a hash. The folders of a download in progress have a further suffix.
  const sets = new Set(names.map((name) => new RegExp(`^(.+)-${hostPlatform}-\\w+$`).exec(name)?.[1]));
  return pinnedLibtorches().map((libtorch) => [
    libtorch,
    (["cpu", "cuda"] as const).filter((part) => sets.has(libtorchSet(libtorch.version, part))),
  ]);
}

export function libtorchSets(): Record<string, PackageSet> {
  const sets: Record<string, PackageSet> = {};
  for (const { torch, runtime, platforms } of toolchain.libtorch) {
    for (const release of torch) {
      const [version, wheel] = [versionOf(release), `torch==${release}`];
      sets[libtorchSet(version, "cpu")] = {
        pip: [wheel, ...runtime],
        members: String.raw`/lib(c10|torch|torch_cpu|gomp|gfortran|arm_compute\w*|nvpl\w*|cudart|cupti)\.so`,
        // The addon looks for libtorch_cuda.so in this folder, but must get the edited copy that the loader has
        // opened from the CUDA part. libtorch.so leads to that copy: it is empty, and links to it by name.
        links: { "torch/lib/libtorch_cuda.so": "libtorch.so" },
        platforms,
      };
      sets[libtorchSet(version, "cuda")] = {
        pip: [wheel],
        members: String.raw`/lib(c10|torch)_cuda\.so`,
        platforms,
      };
      sets[libtorchSet(version, "headers")] = { pip: [wheel], members: "^torch/include/", platforms };
    }
  }
  return sets;
}
