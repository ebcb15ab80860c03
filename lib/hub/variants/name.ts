import type { Version } from "../../base/version.js";

/** A folder of `build/` that holds a binary. */
export interface BinaryVariant {
  readonly name: string;
  readonly abi: "tvm-ffi" | "torch-stable" | "torch";
  /** The version of tvm-ffi, of the stable ABI or of torch. */
  readonly abiVersion: Version;
  /** Set only where a classic torch name says `cxx11` or `cxx98`. */
  readonly cxx11Abi?: boolean;
  /** `cpu`, `cuda`, `rocm`, `metal` and so on. */
  readonly backend: string;
  readonly backendVersion?: Version;
  readonly cpu: string;
  readonly os: string;
}

/** A folder of `build/` that holds only Python source, such as Triton kernels. */
export interface PythonVariant {
  readonly name: string;
  readonly abi: "python";
  readonly backend: string;
}

export type Variant = BinaryVariant | PythonVariant;

const ABI_TAGS = { "tvm-ffi": "tvm-ffi", "torch-stable": "torch-stable-abi", torch: "torch" } as const;

/** Builds a name from the parts that both spellings share. */
function binaryName(abiVersion: string, backend: string): RegExp {
  const abi = String.raw`(?<abi>tvm-ffi|torch-stable-abi|torch)${abiVersion}(?:-cxx(?<cxx>11|98))?`;
  return new RegExp(String.raw`^${abi}-${backend}-(?<cpu>\w+)-(?<os>[a-z]+)$`);
}

/** `torch210-cxx11-cu126-x86_64-linux`: an ABI's major is one digit, and so is a back end's minor. */
const COMPACT = binaryName(
  String.raw`(?<abiMajor>\d)(?<abiMinor>\d+)`,
  String.raw`(?<backend>[a-z]+)(?:(?<major>\d+)(?<minor>\d))?`,
);

/** `torch-2.10-cuda-12.6-cpython-3.9-abi3-x86_64-linux`. The Python tag does not matter to Node. */
const DOTTED = binaryName(
  String.raw`-(?<abiMajor>\d+)\.(?<abiMinor>\d+)`,
  String.raw`(?<backend>[a-z]+)(?:-(?<major>\d+)\.(?<minor>\d+))?-cpython-\d+\.\d+-abi3t?`,
);

const PYTHON_ONLY = /^(?:torch|mlx|sdk)-(?<backend>[a-z]+)$/;

/** The parts of a variant's name, or `undefined` for a name outside the grammar. */
export function parseVariantName(name: string): Variant | undefined {
  const python = name === "sdk" ? "universal" : PYTHON_ONLY.exec(name)?.groups?.backend;
  if (python) return { name, abi: "python", backend: python };

  const parts = (COMPACT.exec(name) ?? DOTTED.exec(name))?.groups;
  if (!parts) return undefined;
  const abi = parts.abi === ABI_TAGS["torch-stable"] ? "torch-stable" : (parts.abi as "tvm-ffi" | "torch");
  const backend = parts.backend === "cu" ? "cuda" : parts.backend!;
  if (parts.cxx && abi !== "torch") return undefined;
  if (backend === "cuda" && !parts.major) return undefined;
  return {
    name,
    abi,
    abiVersion: [Number(parts.abiMajor), Number(parts.abiMinor)],
    ...(parts.cxx && { cxx11Abi: parts.cxx === "11" }),
    backend,
    ...(parts.major && { backendVersion: [Number(parts.major), Number(parts.minor)] }),
    cpu: parts.cpu!,
    os: parts.os!,
  };
}

/** The compact spelling, which every release of Python's loader reads: `tvm-ffi01-cu130-x86_64-linux`. */
export function formatVariantName(variant: Omit<BinaryVariant, "name">): string {
  const { abi, abiVersion, cxx11Abi, backend, backendVersion = [], cpu, os } = variant;
  const cxx = cxx11Abi === undefined ? [] : [cxx11Abi ? "cxx11" : "cxx98"];
  const backendTag = (backend === "cuda" ? "cu" : backend) + backendVersion.join("");
  return [ABI_TAGS[abi] + abiVersion.join(""), ...cxx, backendTag, cpu, os].join("-");
}
