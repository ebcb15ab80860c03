// Reductions and cumulative sums along one dimension, of tensors with any strides. A null `gpu` means the
// CPU. A result has the shape of `x` without `dim`, give or take dimensions of size 1. No op takes float8.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::reduce {

/// `out` has the dtype of `x`, or int64 for integers. With `averages`, which needs floats, it gets the mean.
void sum(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, bool averages);

/// The first largest or smallest element of each line, and its int64 index. NaN beats every number.
/// Either output may be null, and lines may not be empty.
void extreme(Gpu* gpu, const DLTensor* values, const DLTensor* indices, const DLTensor& x, int dim,
             bool largest);

/// `out` is like `x`, and may be `x`. Integers must be int64.
void cumsum(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim);

}  // namespace nk::reduce
