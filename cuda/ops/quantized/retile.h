// Moves a quantised matrix on a GPU between the rows of its format and the tiles that kernels read.
#pragma once

#include "formats/tiling.h"
#include "launch/gpu.h"

namespace nk::quantized {

struct RetileParams {
  uint8_t *rows, *bands;
  int64_t row_count, row_bytes;
  formats::TileMap map;
  bool to_rows;
};

inline constexpr int kRetileThreads = 256;

NK_DECLARE_KERNEL(retile, RetileParams)

inline void retile(Gpu& gpu, const RetileParams& p) {
  if (p.row_count == 0) return;
  if (p.to_rows) gpu.zero(p.rows, p.row_count * p.row_bytes);
  gpu.launch(kernels::retile, {}, {{ceil_div<int64_t>(p.row_count, formats::kBandRows)}, kRetileThreads}, p);
}

}  // namespace nk::quantized
