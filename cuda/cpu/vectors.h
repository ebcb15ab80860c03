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

#include <cstdlib>
#include <cstring>

namespace nk::cpu {

/// `Lanes` values with element-wise operators. How these are passed by value depends on the instruction set,
/// so only a function that `with_vectors` inlines may take or return one.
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

/// Adds the lanes of each of `Count` vectors pairwise. The totals end up side by side, from `parts[0][0]` on.
template <int Lanes, int Count, int Width = Lanes>
void add_lanes(Vector<float, Lanes>* parts) {
  if constexpr (Width > 1) {
    static constexpr int kEven[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    Vector<int, Lanes> even;
    load(even, kEven);
#pragma GCC unroll 12
    for (int i = 0; i < Count; i += 2) {
      const auto first = parts[i], second = parts[i + 1 < Count ? i + 1 : i];
      parts[i / 2] = __builtin_shuffle(first, second, even) + __builtin_shuffle(first, second, even + 1);
    }
    add_lanes<Lanes, (Count + 1) / 2, Width / 2>(parts);
  }
}

/// The floats in this processor's widest vector: 16 with AVX-512, 8 with AVX2 and FMA, and otherwise 4.
/// Tests reach the narrower versions by setting NODE_KERNELS_CPU_LANES to 8 or 4.
inline int vector_lanes() {
#ifdef __x86_64__
  static const int lanes = [] {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq");
    const char* setting = std::getenv("NODE_KERNELS_CPU_LANES");
    const int limit = setting && *setting ? std::atoi(setting) : 16;
    return has_avx512 && limit >= 16 ? 16 : has_avx2 && limit >= 8 ? 8 : 4;
  }();
  return lanes;
#else
  return 4;
#endif
}

#ifdef __x86_64__
template <int Lanes>
inline constexpr int kVectorRegisters = Lanes == 16 ? 32 : 16;
#else
template <int Lanes>
inline constexpr int kVectorRegisters = 32;
#endif

#ifdef __x86_64__
/// These also mark a function that uses intrinsics, which a body for that instruction set may then call.
#define NK_AVX512 [[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma,f16c,prefer-vector-width=512")]]
#define NK_AVX2 [[gnu::target("avx2,fma,f16c")]]

template <typename Body>
NK_AVX512 [[gnu::flatten]] void with_avx512(const Body& body) {
  body.template operator()<16>();
}

template <typename Body>
NK_AVX2 [[gnu::flatten]] void with_avx2(const Body& body) {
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
