// Sizes and layouts that the hardware fixes, which host planning needs as well as device code.
#pragma once

#include <cstdint>

namespace nk {

inline constexpr int kWarpSize = 32;
/// A warpgroup is the four warps that issue one of Hopper's wgmma instructions, for 64 rows of a product.
inline constexpr int kWarpgroupSize = 128;
inline constexpr int kWgmmaRows = 64;

// A tile of 16-bit elements is stored as panels of 64 columns, one after another. A panel's row is 128
// bytes, and its eight 16-byte chunks are permuted by the row number, so that a column of chunks covers every
// bank. This is the "128-byte swizzle" of TMA and wgmma, for which a tile starts on a 1,024-byte boundary.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kChunkColumns = 8;

/// The driver's CUtensorMap: it describes a tensor to TMA, Hopper's tensor copy engine.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

/// What device code was compiled for. A GPU may be newer than the code that it runs.
struct Architecture {
  /// The compute capability, such as 75 or 90.
  int sm;

  /// Only sm_90 has wgmma, so later GPUs run the portable kernels.
  constexpr bool is_hopper() const { return sm == 90; }
  constexpr bool has_bfloat16() const { return sm >= 80; }
  /// Programmatic dependent launch (PDL): a kernel may start before the previous one has finished.
  constexpr bool has_dependent_launch() const { return sm >= 90; }
};

#ifdef __CUDA_ARCH__
/// The architecture being compiled. Host code has none, and asks its `Gpu`.
inline constexpr Architecture kArchitecture{__CUDA_ARCH__ / 10};
#define NK_HOPPER (__CUDA_ARCH__ == 900)
#endif

}  // namespace nk
