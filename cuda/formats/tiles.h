// How a quantised matrix lies in GPU memory, where tensor cores read it.
//
// A matrix is a run of bands of 8 rows, and a band is a run of tiles of 256 columns. A tile is a header, with
// each row's scales as the file has them, and then 4 chunks with the codes of 64 columns each. The last tile
// of a band lacks the chunks that lie past the last column. All of these are multiples of 16 bytes.
//
// A chunk is 4 steps of 16 columns. Lane 4g + t of a warp finds in it just the codes that an MMA wants from
// that lane: those of row g at columns 2t, 2t + 1, 2t + 8 and 2t + 9 of each step. tiling.h says where each
// bit goes, and tiles.cuh reads them. Codes and scales are only moved, so the values are the file's.
#pragma once

#include "formats.h"

namespace nk::formats {

inline constexpr int kBandRows = 8;
inline constexpr int kTileColumns = 256, kTileChunks = 4, kCodeChunkColumns = 64;
/// A group is the columns that can have a scale of their own. Q6_K alone has two in each group.
inline constexpr int kGroupColumns = 32, kTileGroups = 8;

/// The kinds of codes, to which all formats come down. Integers are unsigned. `kCodebook` is IQ4's 4-bit
/// indices, and `kPlain` stands for a row-major matrix of 16-bit floats, which is not tiled.
enum class Codes { kInt4, kInt5, kInt6, kInt8, kCodebook, kFloat8, kPlain };

NK_ANYWHERE constexpr Codes codes_of(int format) {
  using namespace weight_formats;
  if (format == kQ4K || format == kQ40 || format == kQ41 || format == kInt4) return Codes::kInt4;
  if (format == kQ5K || format == kQ50 || format == kQ51) return Codes::kInt5;
  if (format == kQ6K) return Codes::kInt6;
  if (format == kQ80 || format == kInt8) return Codes::kInt8;
  if (format == kIq4Nl || format == kIq4Xs) return Codes::kCodebook;
  return format == kFp8 ? Codes::kFloat8 : Codes::kPlain;
}

NK_ANYWHERE constexpr int code_bits(Codes codes) {
  if (codes == Codes::kInt4 || codes == Codes::kCodebook) return 4;
  return codes == Codes::kInt5 ? 5 : codes == Codes::kInt6 ? 6 : codes == Codes::kPlain ? 16 : 8;
}

NK_ANYWHERE constexpr int chunk_bytes(Codes codes) {
  return kBandRows * kCodeChunkColumns * code_bits(codes) / 8;
}

/// The bytes that one row has in the header of a GGUF format's tile; 0 for the other formats.
NK_ANYWHERE constexpr int header_row_bytes(int format) {
  using namespace weight_formats;
  if (format == kFp8 || format == kInt4 || format == kInt8 || codes_of(format) == Codes::kPlain) return 0;
  return format == kQ41 || format == kQ51 ? 32 : format == kQ6K ? 18 : format == kIq4Xs ? 8 : 16;
}

/// The sizes of a tiled matrix.
struct TileLayout {
  /// One of `weight_formats`.
  int format;
  Codes codes;
  /// The header of FP8, INT4 or INT8 has slots: float32 scales [8 rows][slots], and then uint8 zero points in
  /// the same order. Group i of the tile uses slot `i >> slot_shift`.
  int slot_shift;
  int header_bytes, tile_bytes, band_bytes;

  TileLayout() = default;
  NK_ANYWHERE TileLayout(const Packing& packing, int columns)
      : format(packing.format), codes(codes_of(format)), slot_shift(0) {
    header_bytes = kBandRows * header_row_bytes(format);
    if (header_bytes == 0 && codes != Codes::kPlain) {
      const int size = packing.group_size >= columns ? kTileColumns : packing.group_size;
      while (slots() > 1 && size % (2 * kGroupColumns << slot_shift) == 0) ++slot_shift;
      header_bytes = ceil_div(kBandRows * slots() * (codes == Codes::kFloat8 ? 4 : 5), 16) * 16;
    }
    tile_bytes = header_bytes + kTileChunks * chunk_bytes(codes);
    band_bytes = ceil_div(columns, kTileColumns) * header_bytes +
                 ceil_div(columns, kCodeChunkColumns) * chunk_bytes(codes);
  }

  NK_ANYWHERE int slots() const { return kTileGroups >> slot_shift; }
};

}  // namespace nk::formats
