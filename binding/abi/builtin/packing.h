#pragma once

#include "formats/formats.h"
#include "op.h"

namespace nk::builtin {

// From the arguments that follow a weight in `packedArguments` of lib/ops/quantized.
inline formats::Packing packingOf(int format, int groupSize, OptionalTensor columnOrder) {
  return {format, groupSize, dataOf<int32_t>(columnOrder)};
}

}  // namespace nk::builtin
