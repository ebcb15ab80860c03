// Reading rows of weights on the CPU, where plain floats count as formats too.
#pragma once

#include "formats.h"

namespace nk::formats {

/// Writes `count` weights from stored column `first` on. `first` starts a block. Only a plain format may end
/// within a block, whose rest is then written as zeros.
void unpack_on_cpu(const Packing& packing, int columns, const uint8_t* row, int first, int count, float* to);

template <int Format>
struct Plain {
  static constexpr int kWeights = 32, kBytes = Format == weight_formats::kFloat32 ? 128 : 64;

  template <typename L>
  static auto values(const uint8_t* block, int i) {
    using Floats = typename L::Floats;
    if constexpr (Format == weight_formats::kFloat32) return read<Floats>(block + 4 * i);
    if constexpr (Format == weight_formats::kFloat16) return L::halves(block + 2 * i);
    if constexpr (Format == weight_formats::kBfloat16) return Floats(L::words(block + 2 * i) << 16);
  }
};

/// As `with_quantized_format`, for plain formats too.
template <typename Use>
void with_format(const Packing& packing, int columns, Use use) {
  using namespace weight_formats;
  if (packing.format == kFloat32) return use(Blocks<Plain<kFloat32>>{});
  if (packing.format == kFloat16) return use(Blocks<Plain<kFloat16>>{});
  if (packing.format == kBfloat16) return use(Blocks<Plain<kBfloat16>>{});
  with_quantized_format(packing, columns, use);
}

}  // namespace nk::formats
