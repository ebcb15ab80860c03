export { compile, type CompileOptions } from "./loaders/module/compile.js";
export type { AttentionOptions } from "./ops/attention/options.js";
export type { SelectBlocksOptions } from "./ops/attention/select-blocks.js";
export { devices, driverVersion, type DeviceName, type DeviceProperties } from "./runtime/device/device.js";
export { Event } from "./runtime/device/event.js";
export { captureGraph, type Graph } from "./runtime/tensor/graph.js";
export type {
  Dimensions,
  LaunchArgument,
  LaunchOptions,
  ModuleFunction,
} from "./loaders/module/module-function.js";
export { loadModule, type Module } from "./loaders/module/module.js";
export { Stream, synchronize } from "./runtime/device/stream.js";
export { KernelError, type ErrorCode } from "./base/errors.js";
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
} from "./loaders/get-kernel.js";
export type { Kernel } from "./kernel/kernel.js";
export type { Argument, Arguments, Op } from "./kernel/op.js";
export type { Parameter, Signature, Signatures } from "./kernel/signature.js";
export type { MemoryStats } from "./runtime/native/binding.js";
export type { DType, TypedArray } from "./runtime/tensor/dtype.js";
export type { Shape } from "./runtime/tensor/layout.js";
export { availableMemory, emptyCache, memoryStats } from "./runtime/tensor/memory.js";
export type { NestedArray } from "./runtime/tensor/nested.js";
export { loadSafetensors } from "./runtime/tensor/safetensors.js";
export { saveSafetensors } from "./runtime/tensor/save-safetensors.js";
export { keep, scope } from "./runtime/tensor/scope.js";
export {
  Tensor,
  type DLPackCapsule,
  type SharedTensor,
  type TensorOptions,
} from "./runtime/tensor/tensor.js";
export type { ArrayOf, NestedList, ScalarOf } from "./runtime/tensor/typing.js";
export type { VariantDecision } from "./hub/variants/choose.js";
export type { KernelMetadata } from "./hub/variants/metadata.js";
