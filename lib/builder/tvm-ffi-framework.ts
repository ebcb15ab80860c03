import { join } from "node:path";
import { KernelError } from "../base/errors.js";
import { exportedOps } from "../loaders/tvm-ffi.js";
import type { FetchOptions } from "../toolchain/packages.js";
import { ensureTvmFfi } from "../toolchain/tools.js";
import type { CudaCompiler } from "./compilers.js";
import type { DeclaredOps, Framework } from "./framework.js";
import type { Target } from "./targets.js";

function readOps(library: string, target: Target): DeclaredOps {
  const names = exportedOps(library);
  if (names.length > 0) return new Map(names.map((name) => [name, {}]));
  throw new KernelError(
    "INVALID_PROJECT",
    `${target.name} exports no op. Add TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, function) to one of its sources.`,
  );
}

export async function tvmFfiFramework(
  target: Target,
  cuda: CudaCompiler | undefined,
  options: FetchOptions,
): Promise<Framework> {
  const { includeDir, libraryDir } = await ensureTvmFfi(options);
  // Linked statically, so that users need only the driver.
  const cudaRuntime = cuda ? [join(cuda.libraryDir, "libcudart_static.a")] : [];
  return {
    nameMacro: "TVM_FFI_EXTENSION_NAME",
    flags: ["-std=c++20", "-isystem", includeDir],
    cudaFlags: [],
    libraries: [join(libraryDir, "libtvm_ffi.so"), ...cudaRuntime],
    readOps: (library) => Promise.resolve(readOps(library, target)),
  };
}
