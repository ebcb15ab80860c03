export { compile, type CompileOptions } from "./cuda/compile.js";
export type { AttentionOptions } from "./attention/options.js";
export type { SelectBlocksOptions } from "./attention/select-blocks.js";
export { devices, driverVersion, type DeviceName, type DeviceProperties } from "./cuda/device.js";
export { Event } from "./cuda/event.js";
export { captureGraph, type Graph } from "./cuda/graph.js";
export type { Dimensions, LaunchArgument, LaunchOptions, ModuleFunction } from "./cuda/module-function.js";
export { loadModule, type Module } from "./cuda/module.js";
export { Stream, synchronize } from "./cuda/stream.js";
export { KernelError, type ErrorCode } from "./errors.js";
export type { Progress } from "./hub/types.js";
export {
  getKernel,
  getKernelVariants,
  getLoadedKernels,
  getLocalKernel,
  hasKernel,
  type KernelOptions,
  type KernelPromise,
  type KnownKernels,
  type LocalKernelOptions,
} from "./kernel/get-kernel.js";
export type { Kernel } from "./kernel/kernel.js";
export type { Argument, Arguments, Op } from "./kernel/op.js";
export type { Parameter, Signature, Signatures } from "./kernel/signature.js";
export type { MemoryStats } from "./native/binding.js";
export type { DType, TypedArray } from "./tensor/dtype.js";
export type { Shape } from "./tensor/layout.js";
export { availableMemory, emptyCache, memoryStats } from "./tensor/memory.js";
export type { NestedArray } from "./tensor/nested.js";
export { loadSafetensors } from "./tensor/safetensors.js";
export { saveSafetensors } from "./tensor/save-safetensors.js";
export { keep, scope } from "./tensor/scope.js";
export { Tensor, type DLPackCapsule, type TensorOptions } from "./tensor/tensor.js";
export type { VariantDecision } from "./variants/choose.js";
export type { KernelMetadata } from "./variants/metadata.js";
