// Where each bit of a tiled matrix (tiles.h) lies in the rows of its format (ggml.h and grouped.h). The one
// map serves both directions.
#pragma once

#include "tiles.h"

namespace nk::formats {

/// Some bits of each code of a block. From byte `start` on, each `1 << run_shift` bytes hold that many codes
/// in their lowest bits, as many again in their next bits, and so on.
struct Plane {
  int start, run_shift;

  /// `bits` is 1, 2, 4 or 8.
  NK_ANYWHERE int bit_of(int code, int bits) const {
    const int bit = (code >> run_shift) * bits;
    return (start + (bit / 8 << run_shift) + (code & ((1 << run_shift) - 1))) * 8 + bit % 8;
  }
};

/// The parts of a block, as a row has them.
struct BlockParts {
  /// Whether it has 256 columns, and not 32.
  bool is_wide;
  int bytes, scales_start;
  /// The low 4 or 8 bits of the codes, and the bits above those.
  Plane low, high;
};

NK_ANYWHERE constexpr BlockParts block_parts(int format) {
  using namespace weight_formats;
  // clang-format off
  switch (format) {
    case kQ80: return {false, 34, 0, {2, 0}, {}};
    case kQ40: case kIq4Nl: return {false, 18, 0, {2, 4}, {}};
    case kQ41: return {false, 20, 0, {4, 4}, {}};
    case kQ50: return {false, 22, 0, {6, 4}, {2, 0}};
    case kQ51: return {false, 24, 0, {8, 4}, {4, 0}};
    case kQ4K: return {true, 144, 0, {16, 5}, {}};
    case kQ5K: return {true, 176, 0, {48, 5}, {16, 5}};
    case kQ6K: return {true, 210, 192, {0, 6}, {128, 5}};
    case kIq4Xs: return {true, 136, 0, {8, 4}, {}};
    default: return {false, format == kInt4 ? 16 : 32, 0, {0, 0}, {}};
  }
  // clang-format on
}

/// Some bits of a tile's byte, and their place in one of the band's rows.
struct Field {
  int row, row_bit, width, shift;
  /// The bits that the tile has inverted.
  int inverted = 0;
};

class TileMap {
 public:
  TileMap(const Packing& packing, int columns)
      : layout(packing, columns),
        block_(block_parts(packing.format)),
        columns_(columns),
        group_size_(packing.group_size) {}

  /// Calls `visit(field)` for the fields of a band's byte. Padding has none.
  template <typename Visit>
  NK_ANYWHERE void for_each_field(int byte, Visit visit) const {
    const int first_column = byte / layout.tile_bytes * kTileColumns, in_tile = byte % layout.tile_bytes;
    if (in_tile >= layout.header_bytes) {
      const int size = chunk_bytes(layout.codes), in_codes = in_tile - layout.header_bytes;
      return visit_codes(first_column + in_codes / size * kCodeChunkColumns, in_codes % size, visit);
    }
    header_row_bytes(layout.format) ? visit_scales(first_column, in_tile, visit)
                                    : visit_slots(first_column, in_tile, visit);
  }

  TileLayout layout;

 private:
  NK_ANYWHERE int block_start(int column) const {
    return (column >> (block_.is_wide ? 8 : 5)) * block_.bytes;
  }

  template <typename Visit>
  NK_ANYWHERE void visit_scales(int column, int byte, Visit visit) const {
    const int row_bytes = header_row_bytes(layout.format), row = byte / row_bytes;
    const int block_bytes = block_.is_wide ? row_bytes : row_bytes / kTileGroups;
    column += byte % row_bytes / block_bytes * kGroupColumns;
    if (column < columns_)
      visit(Field{row, (block_start(column) + block_.scales_start + byte % block_bytes) * 8, 8, 0});
  }

  template <typename Visit>
  NK_ANYWHERE void visit_slots(int column, int byte, Visit visit) const {
    const int slots = layout.slots(), scale_bytes = 4 * kBandRows * slots;
    const bool is_scale = byte < scale_bytes;
    const int index = is_scale ? byte / 4 : byte - scale_bytes;
    column += index % slots * kGroupColumns << layout.slot_shift;
    if (column >= columns_ || index >= kBandRows * slots) return;
    const int group = column / group_size_, groups = ceil_div(columns_, group_size_);
    const int after_codes = is_scale ? 4 * group + byte % 4 : 4 * groups + group;
    visit(Field{index / slots, (block_start(columns_) + after_codes) * 8, 8, 0});
  }

  /// A lane's four codes of a step are numbered as the bytes of a word, whose even bytes and odd bytes each
  /// make a pair of neighbouring columns.
  template <typename Visit>
  NK_ANYWHERE void visit_codes(int first_column, int byte, Visit visit) const {
    const auto code = [&](const Plane& plane, int width, int lane, int step, int number, int shift) {
      const int column = first_column + 16 * step + lane % 4 * 2 + number % 2 * 8 + number / 2;
      if (column >= columns_) return;
      const int bit = block_start(column) * 8 + plane.bit_of(column & (block_.is_wide ? 255 : 31), width);
      visit(Field{lane / 4, bit, width, shift, layout.format == weight_formats::kQ80 ? 128 : 0});
    };
    constexpr int kNibbleBytes = chunk_bytes(Codes::kInt4);
    const int high = byte - kNibbleBytes;
    if (code_bits(layout.codes) == 8) {
      code(block_.low, 8, byte / 16, byte / 4 % 4, byte % 4, 0);
    } else if (high < 0) {
      // A word holds two steps: in its low and its high nibbles, or for a codebook in its two halves.
      for (int i = 0; i < 2; ++i) {
        const int nibble = byte % 4 * 2 + i, step = byte / 4 % 2 * 2;
        layout.codes == Codes::kCodebook ? code(block_.low, 4, byte / 8, step + nibble / 4, nibble % 4, 4 * i)
                                         : code(block_.low, 4, byte / 8, step + i, byte % 4, 4 * i);
      }
    } else if (layout.codes == Codes::kInt6) {
      for (int step = 0; step < 4; ++step) code(block_.high, 2, high / 4, step, high % 4, 2 * step);
    } else {
      for (int i = 0; i < 8; ++i) code(block_.high, 1, high / 2, i % 4, high % 2 + i / 4 * 2, i);
    }
  }

  BlockParts block_;
  int columns_, group_size_;
};

}  // namespace nk::formats
