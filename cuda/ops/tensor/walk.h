// Pairs up the elements of a target and a source of the same shape.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "elements.h"

namespace nk::tensor {

struct Offsets {
  int64_t target, source;  // in elements
};

// Dimensions run from the innermost outwards. Those that are contiguous in both tensors are merged.
struct Walk {
  Walk(const DLTensor& target, const DLTensor& source) {
    for (int i = target.ndim - 1; i >= 0; --i) {
      int64_t size = target.shape[i];
      count *= size;
      if (size == 1) continue;
      int last = ndim - 1;
      if (ndim > 0 && target.strides[i] == strides[last].target * shape[last] &&
          source.strides[i] == strides[last].source * shape[last]) {
        shape[last] *= size;
      } else {
        shape[ndim] = size;
        strides[ndim++] = {target.strides[i], source.strides[i]};
      }
    }
    if (ndim == 0) ndim = 1;
  }

  // Of the element with this row-major number. Index is uint32_t when it can be: GPUs divide those faster.
  template <class Index>
  NK_ANYWHERE Offsets offsets(Index number) const {
    if (ndim == 1) return {int64_t(number) * strides[0].target, int64_t(number) * strides[0].source};
    Offsets result{0, 0};
    for (int i = 0; i < ndim; ++i) {
      Index outer = i + 1 < ndim ? number / static_cast<Index>(shape[i]) : 0;
      int64_t position = number - outer * static_cast<Index>(shape[i]);
      result.target += position * strides[i].target;
      result.source += position * strides[i].source;
      number = outer;
    }
    return result;
  }

  // Whether numbers and offsets all fit in 31 bits, with room to pass the end by a block.
  bool isSmall() const {
    int64_t reach = 0;
    for (int i = 0; i < ndim; ++i)
      reach += std::max(std::abs(strides[i].target), std::abs(strides[i].source)) * (shape[i] - 1);
    return std::max(reach, count) < INT32_MAX - 0x10000;
  }

  int ndim = 0;
  int64_t count = 1;
  int64_t shape[8] = {1};
  Offsets strides[8] = {{1, 1}};
};

}  // namespace nk::tensor
