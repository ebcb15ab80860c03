// What is sorted: an item holds an element's key and its index in the line. Items compare as unsigned
// integers, with the one to come first the smallest. No two are equal, so any algorithm gives the stable
// order.
#pragma once

#include "launch/gpu.h"
#include "lines/lines.h"
#include "lines/numbers.h"

namespace nk::sort {

using namespace lines;

/// An item of two 32-bit words, or of two 64-bit ones for a 64-bit dtype or a line of 2^32 elements or more.
template <typename Word>
struct alignas(2 * sizeof(Word)) Item {
  NK_ANYWHERE bool operator<(const Item& other) const {
    if constexpr (sizeof(Word) == 4)
      return (uint64_t{key} << 32 | index) < (uint64_t{other.key} << 32 | other.index);
    return key < other.key || (key == other.key && index < other.index);
  }

  /// Padding, which follows every element's item.
  NK_ANYWHERE static Item none() { return {~Word{0}, ~Word{0}}; }

  Word index, key;
};

struct Problem {
  bool has_wide_items() const { return bytes == 8 || lines.length >= UINT32_MAX; }

  /// Maps an element's bits to a key.
  template <typename Word>
  NK_ANYWHERE Word key_of(Word bits) const {
    constexpr int kBits = 8 * sizeof(Word);
    constexpr Word kSign = Word{1} << (kBits - 1);
    Word key = bits << (kBits - 8 * bytes);
    if (infinity) {
      // Negative floats count down from zero, so that -0 equals 0. All NaNs are equal.
      const Word magnitude = key & ~kSign, negative = -(key >> (kBits - 1));
      key = (magnitude ^ negative) - negative;
      key = magnitude > static_cast<Word>(infinity >> (64 - kBits)) ? ~kSign : key;
    }
    return key ^ static_cast<Word>(flip >> (64 - kBits));
  }

  /// Writes place `place` of a sorted line. The value is copied, so it keeps all its bits.
  NK_ANYWHERE void write(const Offsets<3>& line, int64_t place, int64_t index) const {
    const uint64_t bits = load_bits(x, line.of[kInput] + index * lines.steps.of[kInput], bytes);
    store_bits(values, line.of[kOutput] + place * lines.steps.of[kOutput], bytes, bits);
    indices[line.of[kIndices] + place * lines.steps.of[kIndices]] = index;
  }

  Lines lines;
  const void* x;
  void* values;
  int64_t* indices;
  /// How many of each line's first items are wanted.
  int64_t wanted;
  int bytes;
  /// The bits of a float's infinity, moved to the top of the word. Zero for integers.
  uint64_t infinity;
  /// Flipping the top bit of a key puts signed values in unsigned order, and flipping all bits reverses it.
  uint64_t flip;
};

inline constexpr int kMostThreads = 256;

/// A block works on a tile at a time, which has this many items for each of its threads.
template <typename Word>
inline constexpr int kItemsPerThread = 32 / sizeof(Word);

/// The tile of a block of the largest size.
template <typename Word>
inline constexpr int kTile = kItemsPerThread<Word> * kMostThreads;

/// For one line: the limit that `survey` found, and how many items `filter` found to meet it.
template <typename Word>
struct Filter {
  Item<Word> limit;
  unsigned long long count;
};

/// The parameter of the kernels of select.cu, whose blocks each read one slice of a line.
struct Selection {
  Problem problem;
  /// `length` items for each line. If this is null, they are made from the elements of `x`.
  const void* source;
  /// For `select`, `kept` items for each slice, padded if it has fewer; if this is null, it writes the
  /// outputs. For `survey`, a tile for each slice; if this is null, it writes `filters`. For `filter`, `room`
  /// items for each line.
  void* target;
  /// A `Filter` for each line, or null. With these, `select` reads only as many items as they count.
  void* filters;
  int64_t length, slice_length, room;
  int slices;
  /// The k of top-k, which is at most a tile.
  int kept;
};

/// Merges neighbouring sorted runs of `run` items in pairs. Lines and runs are whole tiles. If `target` is
/// null, a line has only two runs and the outputs are written.
struct Merge {
  Problem problem;
  const void* source;
  void* target;
  int64_t run;
  int tiles;
};

// The variant's size is the bytes of a word. Only `select` may have fewer than `kMostThreads`, and has
// dynamic shared memory: two tiles, an item for each warp and a counter.
NK_DECLARE_KERNEL(select_items, Selection)
NK_DECLARE_KERNEL(survey_items, Selection)
NK_DECLARE_KERNEL(filter_items, Selection)
NK_DECLARE_KERNEL(merge_items, Merge)

void sort_on_gpu(Gpu& gpu, const Problem& problem);

}  // namespace nk::sort
