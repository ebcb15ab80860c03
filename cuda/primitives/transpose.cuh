#pragma once

#include <cstdint>

namespace nk {

/// Transposes the 8 x 8 matrix of 16-bit elements that a warp holds in the layout of mma.cuh.
__device__ __forceinline__ uint32_t transpose_matrix(uint32_t word) {
  uint32_t transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(word));
  return transposed;
}

}  // namespace nk
