// Predicated stores to global memory. For a store inside an `if`, the compiler emits a branch and moves the
// arithmetic that feeds the store into it, where its latency no longer overlaps anything.
#pragma once

#include <cstdint>

namespace nk {

__device__ __forceinline__ void store_if(bool condition, uint4* to, const uint32_t (&words)[4]) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v4.b32 [%1], {%2, %3, %4, %5};\n}" ::"r"(
          int{condition}),
      "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

__device__ __forceinline__ void store_if(bool condition, float2* to, float2 value) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v2.f32 [%1], {%2, %3};\n}" ::"r"(int{condition}),
      "l"(to), "f"(value.x), "f"(value.y));
}

}  // namespace nk
