// Unpacks rows of a quantised matrix into a contiguous matrix of floats.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "formats/tiles.h"
#include "launch/gpu.h"
#include "launch/index_fault.h"

namespace nk::quantized {

struct Params {
  /// The stored row for row `index` of the result. An id that is out of range is noted, and gives -1.
  NK_ANYWHERE int64_t row(int64_t index) const {
    if (ids)
      index =
          has_wide_ids ? static_cast<const int64_t*>(ids)[index] : static_cast<const int32_t*>(ids)[index];
    return admits_index(index, stored_rows, fault) ? index : -1;
  }

  /// Writes the weight of a stored column to its place in the result.
  NK_ANYWHERE void write(int64_t row, int column, float value) const {
    const int64_t at = row * columns + (packing.column_order ? packing.column_order[column] : column);
    if (element == Element::kFloat32) static_cast<float*>(out)[at] = value;
    if (element == Element::kFloat16) static_cast<__half*>(out)[at] = __float2half(value);
    if (element == Element::kBFloat16) static_cast<__nv_bfloat16*>(out)[at] = __float2bfloat16(value);
  }

  void* out;
  Element element;
  int64_t rows;
  int columns;
  /// Rows on the CPU, and bands on a GPU. `pitch` is the bytes of one.
  const uint8_t* bytes;
  int64_t stored_rows, pitch;
  formats::Packing packing;
  /// The rows to unpack, as int32 or int64; or null for all of them.
  const void* ids;
  bool has_wide_ids;
  IndexFault* fault;
  formats::TileLayout layout{packing, columns};
};

inline constexpr int kThreads = 256;

NK_DECLARE_KERNEL(dequantize, Params)

/// A null `gpu` means the CPU.
void dequantize(Gpu* gpu, const Params& p);

}  // namespace nk::quantized
