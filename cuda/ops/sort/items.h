// What is sorted: an item holds an element's key and its index in the line. Items compare as unsigned
// integers, with the one to come first the smallest. No two are equal, so any algorithm gives the stable
// order.
#pragma once

#include "launch/kernel.h"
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

/// The items that a thread of `select` takes at a time, and that a thread of `merge` writes.
template <typename Word>
inline constexpr int kItemsPerThread = 32 / sizeof(Word);

/// A block finds the first `kept` items of one slice of a line, in order. `kept` is at most a tile, which is
/// `kItemsPerThread` for each thread. Shared memory holds two tiles, an item for each thread and a counter.
struct Selection {
  Problem problem;
  /// `length` items for each line. If this is null, they are made from the elements of `x`.
  const void* source;
  /// `kept` items for each slice, with padding if it has fewer. If this is null, the outputs are written.
  void* target;
  int64_t length, slice_length;
  int slices, kept;
};

/// Merges neighbouring sorted runs of `run` items in pairs. A line has `length` items; both are multiples of
/// `kItemsPerThread`. If `target` is null, a line has only two runs and the outputs are written.
struct Merge {
  Problem problem;
  const void* source;
  void* target;
  int64_t length, run;
};

// The variant's size is the bytes of a word.
NK_DECLARE_KERNEL(select_items, Selection)
NK_DECLARE_KERNEL(merge_items, Merge)

}  // namespace nk::sort
