// Vector instructions in a binary that must run on any x64 or arm64 processor.
//
// `with_vectors` compiles its body once for each instruction set, with everything that the body calls inlined
// into it, and runs the widest version that this processor has:
//
//   cpu::with_vectors([&]<int Lanes>() { for (int i = 0; i < count; ++i) out[i] = a[i] * b[i]; });
//
// The compiler vectorises plain loops such as this one, and `Vector<float, Lanes>` spells vectors out. Call
// it inside `parallel_for`: code behind a function pointer is not inlined, and gets only the baseline's
// vectors.
#pragma once

#include <cstring>

namespace nk::cpu {

/// `Lanes` values with element-wise operators. Pass these by reference, since how they are passed by value
/// depends on the instruction set.
template <typename Value, int Lanes>
using Vector [[gnu::vector_size(sizeof(Value) * Lanes)]] = Value;

/// Reads a vector from an address of any alignment.
template <typename Values>
[[gnu::always_inline]] inline void load(Values& values, const void* address) {
  std::memcpy(&values, address, sizeof values);
}

template <typename Values>
[[gnu::always_inline]] inline void store(void* address, const Values& values) {
  std::memcpy(address, &values, sizeof values);
}

/// The floats in this processor's widest vector: 16 with AVX-512, 8 with AVX2 and FMA, and otherwise 4.
inline int vector_lanes() {
#ifdef __x86_64__
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  static const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                                 __builtin_cpu_supports("avx512dq");
  return has_avx512 ? 16 : has_avx2 ? 8 : 4;
#else
  return 4;
#endif
}

#ifdef __x86_64__
template <typename Body>
[[gnu::flatten, gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma,f16c,prefer-vector-width=512")]] void
with_avx512(const Body& body) {
  body.template operator()<16>();
}

template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma,f16c")]] void with_avx2(const Body& body) {
  body.template operator()<8>();
}
#endif

/// SSE2 or NEON.
template <typename Body>
[[gnu::flatten]] void with_baseline_vectors(const Body& body) {
  body.template operator()<4>();
}

/// Calls `body.operator()<Lanes>()`, compiled for vectors of `vector_lanes()` floats.
template <typename Body>
void with_vectors(const Body& body) {
#ifdef __x86_64__
  if (vector_lanes() == 16) return with_avx512(body);
  if (vector_lanes() == 8) return with_avx2(body);
#endif
  with_baseline_vectors(body);
}

}  // namespace nk::cpu
