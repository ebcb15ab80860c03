// The formats of quantised weights, for the CPU and the GPU.
//
// A matrix is a run of rows, each of which holds its own scales. A format is a class with:
//
//   kWeights, kBytes             the columns in a block, and the bytes from one block to the next
//   values<L>(row, block, i)     the float32 weights from index i of a block, one for each lane of L
//
// L is one of the classes in lanes.h and vector_lanes.h, and i is a multiple of its number of lanes.
#pragma once

#include "ggml.h"
#include "grouped.h"
#include "kernel_constants.h"

namespace nk::formats {

/// How the bytes of a matrix are to be read.
struct Packing {
  /// One of `weight_formats`.
  int format;
  int group_size = 0;
  /// If present, stored column j is column `column_order[j]` of the matrix.
  const int32_t* column_order = nullptr;
};

/// Calls `use(format)` with the quantised format of a row of `columns` weights.
template <typename Use>
NK_ANYWHERE void with_quantized_format(const Packing& packing, int columns, Use use) {
  using namespace weight_formats;
  const int group = packing.group_size;
  switch (packing.format) {
    case kQ80:
      return use(Blocks<Q8_0>{});
    case kQ40:
      return use(Blocks<SmallBlock<4, false>>{});
    case kQ41:
      return use(Blocks<SmallBlock<4, true>>{});
    case kQ50:
      return use(Blocks<SmallBlock<5, false>>{});
    case kQ51:
      return use(Blocks<SmallBlock<5, true>>{});
    case kQ4K:
      return use(Blocks<KBlock<4>>{});
    case kQ5K:
      return use(Blocks<KBlock<5>>{});
    case kQ6K:
      return use(Blocks<Q6_K>{});
    case kIq4Nl:
      return use(Blocks<IQ4_NL>{});
    case kIq4Xs:
      return use(Blocks<IQ4_XS>{});
    case kFp8:
      return use(Float8(columns, group));
    case kInt4:
      return use(Integers<4>(columns, group));
    case kInt8:
      return use(Integers<8>(columns, group));
  }
}

}  // namespace nk::formats
