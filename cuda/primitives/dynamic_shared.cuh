// A block's dynamic shared memory, aligned for swizzled tiles.
#pragma once

#include "shared_memory.cuh"
#include "warp.cuh"

namespace nk {

extern __shared__ __align__(1024) char dynamic_shared[];

/// The start of the block's shared memory. The shuffle keeps it in a register: otherwise ptxas derives it
/// from a slow special register at each use.
__device__ __forceinline__ uint32_t shared_base() { return warp_uniform(shared_address(dynamic_shared)); }

/// Not `__cvta_shared_to_generic`, with which nvcc 13.0 never finishes compiling the decode kernel.
template <typename Value>
__device__ __forceinline__ Value& shared_at(uint32_t address) {
  return *reinterpret_cast<Value*>(dynamic_shared + int(address - shared_address(dynamic_shared)));
}

}  // namespace nk
