import { explainLoadFailure, readElf, readExports, sharedLibrariesIn } from "./elf/index.js";
import { KernelError, messageOf } from "../base/errors.js";
import type { ResolvedKernel } from "../hub/types.js";
import { native, type Callable } from "../runtime/native/binding.js";
import { tvmFfiRuntimePath } from "../runtime/native/prebuilds.js";
import type { Library, NativeOp } from "../kernel/library.js";

/** With one more underscore, a symbol is tvm-ffi's own: metadata, documentation and the like. */
const OP_SYMBOL = /^__tvm_ffi_(?!_)(.+)$/;

export const exportedOps = (path: string): string[] =>
  readExports(path).flatMap((symbol) => OP_SYMBOL.exec(symbol)?.[1] ?? []);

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

export function openTvmFfi({ directory }: ResolvedKernel): Library {
  native().openTvmFfi(tvmFfiRuntimePath());
  const ops = new Map<string, NativeOp>();
  for (const path of sharedLibrariesIn(directory)) {
    const names = exportedOps(path);
    if (names.length === 0) continue;
    try {
      native().openLibrary(path);
    } catch (error) {
      throw explainLoadFailure(path, readElf(path), messageOf(error));
    }
    for (const name of names) {
      let call: Callable | undefined;
      ops.set(name, { bind: () => (call ??= bindFunction(path, name)) });
    }
  }
  if (ops.size === 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `No .so file in ${directory} exports a tvm-ffi function. Rebuild the kernel.`,
    );
  }
  return { ops };
}
