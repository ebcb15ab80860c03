import { type Binding, type Callable, native } from "../../runtime/native/binding.js";

export interface NativeFunction {
  readonly parameterSizes: readonly number[];
  readonly maxThreads: number;
  readonly registers: number;
  readonly maxSharedMemory: number;
  readonly launch: Callable;
  blocksPerMultiprocessor(threads: number, sharedMemory: number): number;
}

export interface NativeModule {
  readonly symbols: readonly string[];
  open(symbol: string): NativeFunction;
}

export interface NvrtcRequest {
  /** Opened in this order. The last is NVRTC itself. */
  readonly libraries: readonly string[];
  readonly source: string;
  readonly fileName: string;
  readonly headerNames: readonly string[];
  readonly headers: readonly string[];
  readonly flags: readonly string[];
  readonly names: readonly string[];
}

export interface NvrtcResult {
  readonly succeeded: boolean;
  readonly log: string;
  /** Empty when the architecture is a virtual one. */
  readonly cubin: Buffer;
  readonly ptx: string;
  /** The symbol of each of `names`. */
  readonly symbols: readonly string[];
}

/** The exports of `binding/abi/module.cc` and `binding/abi/nvrtc.cc`. */
interface ModuleBinding extends Binding {
  loadModule(device: number, digest: string, image: Uint8Array): NativeModule;
  demangle(symbol: string): string;
  runNvrtc(request: NvrtcRequest): Promise<NvrtcResult>;
}

export const moduleBinding = () => native() as ModuleBinding;
