import type { RelinkPlan } from "../elf/index.js";
import { native, type Binding, type Callable } from "../../runtime/native/binding.js";

/** An op as a binary registered it. */
export interface Operator {
  /** With its namespace. */
  readonly name: string;
  readonly overload: string;
  /** Empty if the binary implements the op and leaves its declaration to Python. */
  readonly schema: string;
  /** The dispatch keys that have an implementation. */
  readonly keys: readonly string[];
}

/** The exports of `binding/abi/torch/exports.cc`. */
interface TorchBinding extends Binding {
  /** The address of the addon's version of a function of torch's stable interface. */
  torchShimFunction(symbol: string): bigint | undefined;
  /** Whether the addon's dispatcher has some overload of an op, such as `aten::sum`. */
  torchSuppliesAtenOp(name: string): boolean;
  /** The address of a safe stand-in for an import such as `exit`. */
  torchReplacement(symbol: string): bigint | undefined;
  /** The address of a function that throws `KERNEL_FAILED` with this message. */
  torchFailingFunction(message: string): bigint;
  /** The address of a libstdc++ symbol in the support library, unless the process has that symbol already. */
  torchNewerCxxSymbol(symbol: string, supportPath: string): bigint | undefined;
  /** The name of a dtype, layout or memory format, by its type code and torch's number for it. */
  torchMemberName(code: string, number: number): string;
  /** Loads a binary, once a process for each `id`. With no `libtorch`, on the addon's own stable interface. */
  torchOpen(
    id: string,
    path: string,
    plan: RelinkPlan,
    libtorch?: { folder: string; cuda: boolean },
  ): Operator[];
  /** `op` and `key` are indices; the lists hold type codes. */
  torchFunction(id: string, op: number, key: number, parameters: string[], results: string[]): Callable;
}

export const torchNative = native as () => TorchBinding;
