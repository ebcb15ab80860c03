// Shared-memory addresses, the swizzled tile layout of hardware.h, and asynchronous copies into it.
#pragma once

#include <cstdint>

#include "hardware.h"

namespace nk {

/// The 32-bit address that PTX takes for shared memory.
__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The byte offset of a row's `chunk`th 16 bytes, in a tile of `Rows` rows.
template <int Rows>
__device__ __forceinline__ uint32_t swizzled_offset(int row, int chunk) {
  return (chunk / 8 * Rows + row) * kPanelRowBytes + ((chunk ^ row) & 7) * 16;
}

/// Starts copying 16 bytes from global memory, or writes zeros without reading when `valid` is false.
/// Before sm_80 the copy is done at once.
__device__ __forceinline__ void copy_async_16(uint32_t destination, const void* source, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(destination), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(__cvta_shared_to_generic(destination)) =
      valid ? __ldg(static_cast<const uint4*>(source)) : uint4{};
#endif
}

/// Closes the group of copies that this thread has started since the last call.
__device__ __forceinline__ void copy_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `Pending` of this thread's groups are unfinished.
template <int Pending>
__device__ __forceinline__ void copy_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// A hint to bring `bytes` from `address` into L2; both are multiples of 16. Does nothing before sm_90.
__device__ __forceinline__ void prefetch_l2(const void* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

/// A hint to bring the line that holds `address` into L2.
__device__ __forceinline__ void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace nk
