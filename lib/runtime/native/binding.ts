import { KernelError, type ErrorCode } from "../../base/errors.js";
import { loadCoreAddon } from "./prebuilds.js";

declare const kind: unique symbol;
/** A native object, freed by `dispose` or by garbage collection. */
export interface Handle<Kind extends string = string> {
  readonly [kind]: Kind;
}

/** Takes its device and arguments from the frame (see `frame.ts`). */
export type Callable = () => unknown;

/** A typed array, or the address of a CPU tensor. */
type HostMemory = ArrayBufferView | number;

export interface MemoryStats {
  /** Held by tensors and graphs, including those that are garbage but not yet collected. */
  readonly liveBytes: number;
  readonly liveBlocks: number;
  readonly peakBytes: number;
  /** Freed, and kept for reuse. */
  readonly cachedBytes: number;
}

/** What the driver says about a GPU. */
export interface DeviceFacts {
  readonly name: string;
  readonly totalMemory: number;
  /** Whether the GPU uses the system's memory, as on Jetson and DGX Spark. */
  readonly integrated: boolean;
  readonly multiprocessors: number;
  readonly maxThreadsPerBlock: number;
  readonly maxThreadsPerMultiprocessor: number;
  /** The most that a kernel can opt in to. */
  readonly sharedMemoryPerBlock: number;
  readonly sharedMemoryPerMultiprocessor: number;
  readonly l2CacheBytes: number;
  readonly memoryClockKHz: number;
  readonly memoryBusBits: number;
}

/** The core addon. A `device` is a GPU's ordinal, or -1 for the CPU; a `stream` is an index, 0 the default. */
export interface Binding {
  setHooks(hooks: Hooks & { error(code: ErrorCode, message: string): Error; frame: ArrayBuffer }): void;
  dispose(handle: Handle): void;

  // binding/exports/cuda.cc
  openDriver(): { version: number; deviceCount: number };
  computeCapability(device: number): [major: number, minor: number];
  deviceFacts(device: number): DeviceFacts;
  createStream(device: number): number;
  setStream(device: number, stream: number): void;
  streamHandle(device: number, stream: number): bigint;
  waitForEvent(device: number, stream: number, event: Handle<"event">): void;
  createEvent(device: number, timing: boolean): Handle<"event">;
  recordEvent(device: number, stream: number, event: Handle<"event">): void;
  /** Throws if an op on this GPU has met an index out of range since the last check. Reads check by themselves. */
  checkIndices(device: number): void;
  eventDone(event: Handle<"event">, spin: boolean): boolean;
  /** Resolves once `eventDone` would give true or throw, or after `milliseconds`. */
  watchEvent(event: Handle<"event">, milliseconds: number): Promise<void>;
  elapsedTime(start: Handle<"event">, end: Handle<"event">): number;
  /** Until `endArena`, which gives the bytes that were used, allocations come from the frame's tensor. */
  beginArena(): void;
  endArena(device: number): number;
  beginCapture(device: number): void;
  endCapture(device: number): Handle<"graph">;
  abandonCapture(device: number): void;
  isCapturing(): boolean;
  replay(graph: Handle<"graph">): void;

  // binding/core/mailbox.cc
  createMailbox(slot: number, device: number, words: number): Handle<"mailbox">;
  resetMailbox(mailbox: Handle<"mailbox">, value: number): void;
  readMailbox(mailbox: Handle<"mailbox">, index: number): number;
  sendRequest(mailbox: Handle<"mailbox">, request: number, replace: boolean): void;
  yieldToOthers(mailbox: Handle<"mailbox">, request: number): void;

  // binding/exports/memory.cc
  track(owner: object): number;
  allocate(slot: number, device: number, bytes: number): void;
  /** Moves the storage of the tensor that native code is returning into `slot`, and returns its address. */
  adopt(slot: number): number;
  release(slot: number): void;
  address(slot: number): number;
  /** Orders the current stream after earlier work on the frame's tensor. */
  claim(): void;
  sweep(): void;
  /** Gives borrowed memory back to its owners where the work on it is done. */
  reap(): void;
  emptyCache(device: number): void;
  trimHeap(): void;
  memoryStats(device: number): MemoryStats;
  freeMemory(device: number): number;

  // binding/exports/transfer.cc: of the frame's tensor, which is contiguous and not empty
  upload(source: HostMemory): void;
  readBlocking(target: HostMemory): void;
  /** Gives nothing if the read is already complete. */
  startStagedRead(target: () => ArrayBufferView): Handle<"read"> | undefined;
  finishStagedRead(read: Handle<"read">, target: ArrayBufferView, spin: boolean): boolean;
  /** As `watchEvent`, for `finishStagedRead`. */
  watchStagedRead(read: Handle<"read">, milliseconds: number): Promise<void>;
  // The rest ignore streams, so the caller first waits for the work on a GPU tensor.
  startSlicedRead(target: ArrayBufferView): Handle<"sliced read">;
  /** Copies the next slice, and says whether the read is complete. */
  advanceSlicedRead(read: Handle<"sliced read">): boolean;
  /** Other threads write `target`, so no one else may hold it: they could detach its buffer. */
  readInBackground(target: ArrayBufferView): Promise<void>;
  loadFile(descriptor: number, position: number): Promise<void>;

  // binding/call/tensor_ops.cc: (target, source), (target, float), (target, int)
  readonly copy: Callable;
  readonly fill: Callable;
  readonly randn: Callable;

  // binding/call/exchange.cc
  toDLPack(): Handle<"dlpack">;
  fromDLPack(capsule: unknown): unknown;

  // binding/exports/sharing.cc
  /** Of the frame's tensor. Gives a ticket that any thread can take, once. */
  share(): number;
  takeShared(ticket: number): unknown;

  // binding/abi/builtin: the ops of the built-in kernels, which run where their tensors are
  readonly builtins: Readonly<Record<string, Callable>>;
  /** Gives the function that runs an elementwise program on the CPU. */
  elementwiseInterpreter(code: Int32Array): Callable;
  /** The hash of the sources that a pack must have been built from. */
  readonly kernelSources: string;
  /** Loads a cubin or PTX, unless this process has loaded one for the device under the same `key`. */
  loadPackModule(device: number, key: string, image: Uint8Array): Handle<"module">;

  // binding/abi/tvm_ffi.cc
  openTvmFfi(path: string): void;
  openLibrary(path: string): void;
  /** Only on Windows. */
  dllExports(path: string): string[];
  tvmFfiFunction(library: string, name: string, lendTensors: boolean): Callable;
}

/** What native code calls back. */
interface Hooks {
  /** Makes a tensor that native code returns; `adopt` hands over its storage. */
  tensor(device: number, dtype: number, shape: number[], strides: number[], byteOffset: number): unknown;
  /** The architecture of a GPU's pack, and the limits that the built-in kernels plan for. */
  packTraits(device: number): { sm: number };
  /** The loaded module of a GPU's pack that holds this kernel. */
  packModule(device: number, symbol: string): Handle<"module">;
}

/** Filled by the modules that own each hook, as they load. */
export const hooks = {} as Hooks;

/**
 * The buffer that carries arguments to native code. One N-API call per argument would cost more than the
 * launch.
 */
export const frameBuffer = new ArrayBuffer(256 * 1024);

let binding: Binding | undefined;

function load(): Binding {
  const addon = loadCoreAddon() as Binding;
  addon.setHooks({
    error: (code, message) => new KernelError(code, message),
    tensor: (...description) => hooks.tensor(...description),
    packTraits: (device) => hooks.packTraits(device),
    packModule: (device, symbol) => hooks.packModule(device, symbol),
    frame: frameBuffer,
  });
  return addon;
}

/** The core addon, loaded on first use. */
export function native(): Binding {
  return (binding ??= load());
}
