import { KernelError } from "../base/errors.js";
import { hostPlatform, toolchain } from "../base/declaration.js";
import { declared } from "../toolchain/packages.js";
import { compareVersions, formatVariantName, type Version } from "../hub/variants/index.js";
import type { KernelConfig } from "./build-config.js";
import { invalidProject, type Project } from "./project.js";

/** One variant that this machine can build. */
export interface Target {
  readonly name: string;
  readonly backend: Backend;
  /** The toolkit's version, for the CUDA back end. */
  readonly cuda?: Version;
}

export const BACKENDS = ["cuda", "cpu"] as const;
export type Backend = (typeof BACKENDS)[number];

function compareToBound(version: Version, bound: string): number {
  const [major = 0, minor = 0] = bound.split(".").map(Number);
  return compareVersions(version, [major, minor]);
}

/** The kernels that go into a variant, by their names in `build.toml`. */
export function kernelsOf(project: Project, { backend, cuda }: Target): [string, KernelConfig][] {
  return Object.entries(project.kernels).filter(([, kernel]) => {
    const oldest = kernel.backend === "cuda" && kernel["cuda-minver"];
    return kernel.backend === backend && !(cuda && oldest && compareToBound(cuda, oldest) < 0);
  });
}

/** The project's variants for this platform, quickest to build first. */
export function targetsOf(project: Project): Target[] {
  const { cpu } = declared("supported platform", toolchain.platforms, hostPlatform);
  const common = { abi: "tvm-ffi", abiVersion: toolchain.tvmFfi, cpu, os: process.platform } as const;
  const target = (backend: Backend, cuda?: Version): Target => ({
    name: formatVariantName({ ...common, backend, backendVersion: cuda }),
    backend,
    cuda,
  });
  const { backends, cuda: bounds } = project.general;
  const versions = toolchain.cuda.map(({ version }) => version);
  const all = [target("cpu"), ...versions.map((cuda) => target("cuda", cuda))];
  const targets = all.filter(
    ({ backend, cuda }) =>
      backends.includes(backend) &&
      !(cuda && bounds.minver && compareToBound(cuda, bounds.minver) < 0) &&
      !(cuda && bounds.maxver && compareToBound(cuda, bounds.maxver) > 0),
  );
  if (targets.length > 0) return targets;
  throw invalidProject(
    project.directory,
    `no variant fits general.backends (${backends.join(", ")}) and general.cuda. node-kernels builds for ` +
      `cpu, and for cuda ${versions.map((version) => version.join(".")).join(" and ")}.`,
  );
}

/** The variants that `wanted` selects, by variant name or by back end. An empty list selects all. */
export function selectTargets(project: Project, wanted: readonly string[]): Target[] {
  const targets = targetsOf(project);
  const isCalled = (target: Target, name: string) => name === target.name || name === target.backend;
  const unknown = wanted.find((name) => !targets.some((target) => isCalled(target, name)));
  if (unknown !== undefined) {
    throw new KernelError(
      "NO_VARIANT",
      `${project.general.name} has no variant ${JSON.stringify(unknown)}. Choose from:` +
        targets.map(({ name }) => `\n  ${name}`).join(""),
    );
  }
  return targets.filter((target) => wanted.length === 0 || wanted.some((name) => isCalled(target, name)));
}
