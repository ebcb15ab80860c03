// Relaxed atomic accesses to global memory, which other running blocks can see: they bypass L1, which is not
// coherent between multiprocessors. Each word is read or written whole, but no other access is ordered by it.
#pragma once

#include <cstdint>

namespace nk {

/// Reads `Count` neighbouring words from an address aligned to their size, or to 16 bytes.
template <int Count>
__device__ __forceinline__ void load_relaxed(uint32_t* words, const uint32_t* address) {
  if constexpr (Count == 1) {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(words[0]) : "l"(address) : "memory");
  } else if constexpr (Count == 2) {
    asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(address)
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                   : "l"(address + i)
                   : "memory");
    }
  }
}

template <int Count>
__device__ __forceinline__ void store_relaxed(uint32_t* address, const uint32_t* words) {
  if constexpr (Count == 1) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(words[0]) : "memory");
  } else if constexpr (Count == 2) {
    asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    static_assert(Count == 4);
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

__device__ __forceinline__ uint64_t load_relaxed(const uint64_t* address) {
  uint64_t word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(address) : "memory");
  return word;
}

__device__ __forceinline__ void store_relaxed(uint64_t* address, uint64_t word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(word) : "memory");
}

__device__ __forceinline__ void add_relaxed(uint64_t* address, uint64_t amount) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(address), "l"(amount) : "memory");
}

/// Adds to two neighbouring floats without waiting for their old values.
__device__ __forceinline__ void add_relaxed(float* address, float first, float second) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(first), "f"(second)
               : "memory");
#else
  atomicAdd(address, first);
  atomicAdd(address + 1, second);
#endif
}

}  // namespace nk
