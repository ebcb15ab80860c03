import {
  explainLoadFailure,
  missingLibraryIn,
  readElf,
  readExports,
  sharedLibrariesIn,
} from "./elf/index.js";
import { isWindows } from "../base/declaration.js";
import { KernelError, messageOf } from "../base/errors.js";
import type { ResolvedKernel, TransferOptions } from "../hub/types.js";
import type { Host } from "../hub/variants/host.js";
import { native, type Callable } from "../runtime/native/binding.js";
import { tvmFfiRuntimePath } from "../runtime/native/prebuilds.js";
import type { Library, NativeOp } from "../kernel/library.js";

/** With one more underscore, a symbol is tvm-ffi's own: metadata, documentation and the like. */
const OP_SYMBOL = /^__tvm_ffi_(?!_)(.+)$/;

export const exportedOps = (path: string): string[] =>
  (isWindows ? native().dllExports(path) : readExports(path)).flatMap(
    (symbol) => OP_SYMBOL.exec(symbol)?.[1] ?? [],
  );

/** Tensors are lent as views, which is quickest, until the function's own argument check asks for objects. */
function bindFunction(path: string, name: string): Callable {
  let call = native().tvmFfiFunction(path, name, true);
  let lending = true;
  return () => {
    try {
      return call();
    } catch (error) {
      if (!lending || !/Mismatched type on argument.* but got `DLTensor\*`/s.test(messageOf(error)))
        throw error;
      lending = false;
      call = native().tvmFfiFunction(path, name, false);
      return call();
    }
  };
}

/** The loader's text if it cannot open a binary. */
function failureToOpen(path: string): string | undefined {
  try {
    native().openLibrary(path);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

async function openBinary(path: string, kernel: ResolvedKernel, options: TransferOptions): Promise<void> {
  let failure = failureToOpen(path);
  if (failure && isWindows) throw new KernelError("LOAD_FAILED", `Cannot load ${failure}`);
  if (failure && missingLibraryIn(failure)) {
    const { supplyNvidiaLibraries } = await import("./torch/libtorch/nvidia-libraries.js");
    await supplyNvidiaLibraries(kernel, options);
    failure = failureToOpen(path);
  }
  if (failure) throw explainLoadFailure(path, readElf(path), failure);
}

function openRuntime(): void {
  try {
    native().openTvmFfi(tvmFfiRuntimePath());
  } catch (cause) {
    if (!isWindows) throw cause;
    const advice = "Kernels from the Hub need Microsoft's Visual C++ Redistributable for x64. Install it.";
    throw new KernelError("LOAD_FAILED", `Cannot load ${messageOf(cause)}\n${advice}`, { cause });
  }
}

export async function openTvmFfi(
  kernel: ResolvedKernel,
  _host: Host,
  options: TransferOptions,
): Promise<Library> {
  const { directory } = kernel;
  openRuntime();
  const ops = new Map<string, NativeOp>();
  for (const path of sharedLibrariesIn(directory)) {
    const names = exportedOps(path);
    if (names.length === 0) continue;
    await openBinary(path, kernel, options);
    for (const name of names) {
      let call: Callable | undefined;
      ops.set(name, { bind: () => (call ??= bindFunction(path, name)) });
    }
  }
  if (ops.size === 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `No library in ${directory} exports a tvm-ffi function. Rebuild the kernel.`,
    );
  }
  return { ops };
}
