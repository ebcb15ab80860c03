// Warp-level tensor-core matrix multiplies (mma.sync and ldmatrix), from sm_75 up (bfloat16 from sm_80).
//
// With g = lane / 4 and t = lane % 4, a 16 x 8 accumulator block is four floats a lane: row g at columns 2t
// and 2t + 1, then row g + 8 at the same columns. Two neighbouring blocks, packed in pairs in that order, are
// the four words of a 16 x 16 left operand. wgmma lays out each warp's 16 rows in the same way.
#pragma once

#include "numeric.cuh"

namespace nk {

/// Loads four 8 x 8 matrices. Lanes 8i to 8i + 7 give the shared addresses of matrix i's rows.
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row_address)
               : "memory");
}

/// As `load_matrices`, transposing each matrix.
__device__ __forceinline__ void load_matrices_transposed(uint32_t (&words)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row_address)
               : "memory");
}

/// The reverse of `load_matrices`. Needs sm_90.
__device__ __forceinline__ void store_matrices(uint32_t row_address, const uint32_t (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// d[0..3] (16 x 8) += a[0..3] (16 x 16) times b (16 x 8; `b0` holds its first eight rows).
template <typename T>
__device__ __forceinline__ void mma_16x8x16(float* d, const uint32_t* a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define NK_MMA(TYPE)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsBFloat16<T>) {
    NK_MMA("bf16");
  } else {
    NK_MMA("f16");
  }
#undef NK_MMA
#else
  static_assert(!kIsBFloat16<T>, "bfloat16 products need sm_80");
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
  }
#endif
}

}  // namespace nk
