// NVIDIA's maths libraries, NVRTC and CuTe DSL's runtime. Each is fetched only for a kernel whose imports reach it.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { toolchain } from "../../../base/declaration.js";
import { messageOf } from "../../../base/errors.js";
import type { ResolvedKernel, TransferOptions } from "../../../hub/types.js";
import { type Binding, native } from "../../../runtime/native/binding.js";
import { packagesDirectory } from "../../../toolchain/packages.js";
import { missingLibraryIn, readElf, sharedLibrariesIn } from "../../elf/index.js";
import { type Fetchable, fetchForKernel } from "./fetch-sets.js";

/** The exports of `binding/exports/forwarding.cc`. */
interface ForwardingBinding extends Binding {
  /** The address of a function that jumps to `fallback`, until `forwardToLibrary` finds `name`. */
  forwardingFunction(name: string, fallback: bigint): bigint;
  /** Opens a library by path or by name, and points the forwarding functions at those that it defines. */
  forwardToLibrary(library: string): void;
}

const forwardingNative = native as () => ForwardingBinding;

export interface NvidiaLibrary {
  /** As in its file's name, its package sets and `node-kernels install`. */
  readonly name: string;
  readonly title: string;
  /** Its own functions. */
  readonly functions: RegExp;
  /** Functions of libtorch that call it. */
  readonly callers?: RegExp;
  /** The number at the end of its file's name, by CUDA's major version, if it has one. */
  readonly abi?: Readonly<Record<number, number>>;
}

/** Matches the mangled names by which C++ code calls these ATen ops. */
const atenOps = (names: string) => String.raw`^_ZN2at4_ops\d+(${names})(_|_out)?4call`;

const MATRIX_PRODUCTS = "mm|bmm|addmm|baddbmm|matmul|linear|mv|addmv|dot|einsum|tensordot|_scaled_mm|_int_mm";

export const NVIDIA_LIBRARIES: readonly NvidiaLibrary[] = [
  {
    name: "cublas",
    title: "cuBLAS",
    functions: /^cublas/,
    callers: new RegExp(
      `getCurrentCUDABlas|^_ZN2at4cuda4blas|_cuda_blas_handle|^aoti_torch_cuda_(${MATRIX_PRODUCTS})|${atenOps(MATRIX_PRODUCTS)}`,
    ),
    abi: { 12: 12, 13: 13 },
  },
  {
    name: "cufft",
    title: "cuFFT",
    functions: /^cufft/,
    callers: new RegExp(atenOps(String.raw`_?fft_\w+?`)),
    abi: { 12: 11, 13: 12 },
  },
  { name: "curand", title: "cuRAND", functions: /^curand/, abi: { 12: 10, 13: 10 } },
  {
    name: "cusparse",
    title: "cuSPARSE",
    functions: /^cusparse(?!Lt)/,
    callers: /getCurrentCUDASparseHandle/,
    abi: { 12: 12, 13: 12 },
  },
  {
    name: "nvrtc",
    title: "NVRTC",
    functions: /^nvrtc/,
    callers: /getNVRTC|^_ZN2at4cuda3jit/,
    abi: { 12: 12, 13: 13 },
  },
  { name: "cute_dsl_runtime", title: "CuTe DSL's runtime", functions: /^cuda_dialect_/ },
];

export const nvidiaLibraryOf = (symbol: string) =>
  NVIDIA_LIBRARIES.find(({ functions }) => functions.test(symbol));

/** What to bind a missing import to: `failing`, or for these libraries the real function once that has been opened. */
export function untilLibraryIsOpen(symbol: string, failing: bigint): bigint {
  return nvidiaLibraryOf(symbol) ? forwardingNative().forwardingFunction(symbol, failing) : failing;
}

/** The library's title, and how to get it. It ends a message. */
export const absenceOf = ({ name, title }: NvidiaLibrary) =>
  `${title}. Run \`node-kernels install ${name}\`, and start the program again.`;

export function fetchableOf({ name, title }: NvidiaLibrary, major: number): Fetchable {
  return {
    title: `${title} for CUDA ${major}`,
    sets: [`${name}${major}`],
    installArguments: `${name} --cuda ${major}`,
  };
}

/** A CUDA variant's major version of CUDA, if libraries are pinned for it. */
export function cudaMajorOf({ variant }: Pick<ResolvedKernel, "variant">): number | undefined {
  const major = variant.abi !== "python" && variant.backend === "cuda" && variant.backendVersion?.[0];
  return toolchain.cuda.find(({ version }) => version[0] === major)?.version[0];
}

/** The libraries that a variant's binaries call, directly or through libtorch, and that it does not carry itself. */
export function librariesReachedBy(directory: string): NvidiaLibrary[] {
  const imports = sharedLibrariesIn(directory).flatMap((path) => readElf(path).imports);
  const files = readdirSync(directory, { recursive: true, encoding: "utf8" });
  return NVIDIA_LIBRARIES.filter(
    ({ name, functions, callers }) =>
      imports.some((each) => functions.test(each.name) || callers?.test(each.name)) &&
      !files.some((file) => new RegExp(`(^|/)lib${name}[.-]`).test(file)),
  );
}

/**
 * Opens a library if this machine has it. The copy that the loader finds by name comes first, because a kernel's own
 * imports would bind to that one, and a handle made by one copy is of no use to another.
 */
export function openIfPresent({ name, abi }: NvidiaLibrary, major: number): boolean {
  const file = `lib${name}.so${abi ? `.${abi[major]}` : ""}`;
  try {
    forwardingNative().forwardToLibrary(file);
    return true;
  } catch (error) {
    if (!missingLibraryIn(messageOf(error))) throw error;
  }
  const root = packagesDirectory(`${name}${major}`);
  if (!existsSync(root)) return false;
  const files = readdirSync(root, { recursive: true, encoding: "utf8" });
  // NVRTC opens its built-ins by name, so they must be open already.
  for (const wanted of ["/libnvrtc-builtins.so", `/${file}`]) {
    const path = files.find((each) => each.includes(wanted));
    if (path) forwardingNative().forwardToLibrary(join(root, path));
  }
  return true;
}

/** Opens the libraries that a kernel reaches, fetching those that the machine lacks. */
export async function supplyNvidiaLibraries(kernel: ResolvedKernel, options: TransferOptions): Promise<void> {
  const major = cudaMajorOf(kernel);
  if (!major) return;
  const absent = librariesReachedBy(kernel.directory).filter((library) => !openIfPresent(library, major));
  for (const library of absent) {
    await fetchForKernel(kernel.repo, fetchableOf(library, major), options);
    openIfPresent(library, major);
  }
}
