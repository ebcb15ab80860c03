// Hopper's asynchronous warpgroup products (sm_90a only). Four warps that start at a multiple of four call
// each function together. Operands in shared memory use the swizzled layout of hardware.h, and
// registers the layouts of mma.cuh, with warp w holding rows 16w to 16w + 15.
//
// The order is: `wgmma_fence`, products, `wgmma_commit`, `wgmma_wait`, then `pin_registers` on the results.
#pragma once

#include "numeric.cuh"
#include "shared_memory.cuh"

namespace nk {

/// Tells wgmma where a tile of `Rows` rows lies in shared memory.
template <int Rows>
struct WgmmaTile {
  uint32_t encoded_address;

  __device__ __forceinline__ explicit WgmmaTile(uint32_t address)
      : encoded_address((address & 0x3ffff) >> 4) {}

  /// The descriptor for columns 16 * step onwards, for an operand whose columns are the K dimension.
  __device__ __forceinline__ uint64_t columns(int step) const {
    return descriptor(step / 4 * kPanelBytes + step % 4 * 32);
  }

  /// The descriptor for rows 16 * step onwards, for a transposed operand, whose rows are K.
  __device__ __forceinline__ uint64_t rows(int step) const { return descriptor(step * 16 * kPanelRowBytes); }

 private:
  static constexpr uint32_t kPanelBytes = Rows * kPanelRowBytes;

  __device__ __forceinline__ uint64_t descriptor(uint32_t offset) const {
    // In units of 16 bytes: the start, the distance between panels, and that between groups of eight rows.
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint64_t kHigh = kSwizzle128 | uint64_t{8 * kPanelRowBytes >> 4} << 32;
    return kHigh | (encoded_address + ((offset >> 4) + (kPanelBytes >> 4 << 16)));
  }
};

/// Orders earlier register writes before the products that follow.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `Pending` committed groups are unfinished.
template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Stops the compiler from moving uses of these registers across this point.
template <typename Word, int Count>
__device__ __forceinline__ void pin_registers(Word (&words)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("" : "+f"(words[i])::"memory");
    } else {
      asm volatile("" : "+r"(words[i])::"memory");
    }
  }
}

/// Lowers this warpgroup's registers per thread to `Count`, so that another can claim the rest.
template <int Count>
__device__ __forceinline__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// For each width N below, with d of N / 2 floats:
//   wgmma<T, TransposeB>(d, a, b, accumulate)
// starts d (64 x N) = a (64 x 16) times b (16 x N), plus d if `accumulate`. `a` is a descriptor or four
// registers. b's tile has N rows, or N columns with `TransposeB`. Likewise `TransposeA`, for a descriptor.
//
// Inline PTX needs each register spelt out, hence the macros.
// clang-format off
#define NK_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define NK_NAMES_8 "%0, %1, %2, %3"
#define NK_NAMES_16 NK_NAMES_8 ", %4, %5, %6, %7"
#define NK_NAMES_24 NK_NAMES_16 ", %8, %9, %10, %11"
#define NK_NAMES_32 NK_NAMES_24 ", %12, %13, %14, %15"
#define NK_NAMES_40 NK_NAMES_32 ", %16, %17, %18, %19"
#define NK_NAMES_48 NK_NAMES_40 ", %20, %21, %22, %23"
#define NK_NAMES_56 NK_NAMES_48 ", %24, %25, %26, %27"
#define NK_NAMES_64 NK_NAMES_56 ", %28, %29, %30, %31"
#define NK_NAMES_72 NK_NAMES_64 ", %32, %33, %34, %35"
#define NK_NAMES_80 NK_NAMES_72 ", %36, %37, %38, %39"
#define NK_NAMES_88 NK_NAMES_80 ", %40, %41, %42, %43"
#define NK_NAMES_96 NK_NAMES_88 ", %44, %45, %46, %47"
#define NK_NAMES_104 NK_NAMES_96 ", %48, %49, %50, %51"
#define NK_NAMES_112 NK_NAMES_104 ", %52, %53, %54, %55"
#define NK_NAMES_120 NK_NAMES_112 ", %56, %57, %58, %59"
#define NK_NAMES_128 NK_NAMES_120 ", %60, %61, %62, %63"
#define NK_NAMES_136 NK_NAMES_128 ", %64, %65, %66, %67"
#define NK_NAMES_144 NK_NAMES_136 ", %68, %69, %70, %71"
#define NK_NAMES_152 NK_NAMES_144 ", %72, %73, %74, %75"
#define NK_NAMES_160 NK_NAMES_152 ", %76, %77, %78, %79"
#define NK_NAMES_176 NK_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NK_NAMES_192 NK_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NK_NAMES_208 NK_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NK_NAMES_224 NK_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NK_NAMES_240 NK_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NK_NAMES_256 NK_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define NK_VALUES_8 NK_D4(0)
#define NK_VALUES_16 NK_VALUES_8, NK_D4(4)
#define NK_VALUES_24 NK_VALUES_16, NK_D4(8)
#define NK_VALUES_32 NK_VALUES_24, NK_D4(12)
#define NK_VALUES_40 NK_VALUES_32, NK_D4(16)
#define NK_VALUES_48 NK_VALUES_40, NK_D4(20)
#define NK_VALUES_56 NK_VALUES_48, NK_D4(24)
#define NK_VALUES_64 NK_VALUES_56, NK_D4(28)
#define NK_VALUES_72 NK_VALUES_64, NK_D4(32)
#define NK_VALUES_80 NK_VALUES_72, NK_D4(36)
#define NK_VALUES_88 NK_VALUES_80, NK_D4(40)
#define NK_VALUES_96 NK_VALUES_88, NK_D4(44)
#define NK_VALUES_104 NK_VALUES_96, NK_D4(48)
#define NK_VALUES_112 NK_VALUES_104, NK_D4(52)
#define NK_VALUES_120 NK_VALUES_112, NK_D4(56)
#define NK_VALUES_128 NK_VALUES_120, NK_D4(60)
#define NK_VALUES_136 NK_VALUES_128, NK_D4(64)
#define NK_VALUES_144 NK_VALUES_136, NK_D4(68)
#define NK_VALUES_152 NK_VALUES_144, NK_D4(72)
#define NK_VALUES_160 NK_VALUES_152, NK_D4(76)
#define NK_VALUES_176 NK_VALUES_160, NK_D4(80), NK_D4(84)
#define NK_VALUES_192 NK_VALUES_176, NK_D4(88), NK_D4(92)
#define NK_VALUES_208 NK_VALUES_192, NK_D4(96), NK_D4(100)
#define NK_VALUES_224 NK_VALUES_208, NK_D4(104), NK_D4(108)
#define NK_VALUES_240 NK_VALUES_224, NK_D4(112), NK_D4(116)
#define NK_VALUES_256 NK_VALUES_240, NK_D4(120), NK_D4(124)

#define NK_WGMMA_TYPED(TYPE, N, ACCUMULATE, OPERANDS, ...)                                        \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #ACCUMULATE ", 0;\n"                          \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE                    \
               " {" NK_NAMES_##N "}, " OPERANDS ";\n}"                                            \
               : NK_VALUES_##N : "r"(int{accumulate}), "n"(int{TransposeB}), "l"(b), __VA_ARGS__)
#define NK_WGMMA(...)                                                                             \
  if constexpr (kIsBFloat16<T>) NK_WGMMA_TYPED("bf16", __VA_ARGS__);                              \
  else NK_WGMMA_TYPED("f16", __VA_ARGS__)
// The arguments after N are the asm operand numbers of the operands that follow d.
#define NK_DEFINE_WGMMA(N, ACCUMULATE, TRANSPOSE, B, A0, A1, A2, A3)                              \
  template <typename T, bool TransposeB = false, bool TransposeA = false>                         \
  __device__ __forceinline__ void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b,                \
                                        bool accumulate) {                                        \
    NK_WGMMA(N, ACCUMULATE, "%" #A0 ", %" #B ", p, 1, 1, %" #A1 ", %" #TRANSPOSE,                 \
             "l"(a), "n"(int{TransposeA}));                                                       \
  }                                                                                               \
  template <typename T, bool TransposeB = false>                                                  \
  __device__ __forceinline__ void wgmma(float (&d)[N / 2], const uint32_t* a, uint64_t b,         \
                                        bool accumulate) {                                        \
    NK_WGMMA(N, ACCUMULATE,                                                                       \
             "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", p, 1, 1, %" #TRANSPOSE,          \
             "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                         \
  }

NK_DEFINE_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
NK_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
NK_DEFINE_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
NK_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
NK_DEFINE_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
NK_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
NK_DEFINE_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
NK_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
NK_DEFINE_WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
NK_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
NK_DEFINE_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
NK_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
NK_DEFINE_WGMMA(104, 52, 53, 54, 55, 56, 57, 58)
NK_DEFINE_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
NK_DEFINE_WGMMA(120, 60, 61, 62, 63, 64, 65, 66)
NK_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
NK_DEFINE_WGMMA(136, 68, 69, 70, 71, 72, 73, 74)
NK_DEFINE_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
NK_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
NK_DEFINE_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
NK_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
NK_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace nk
