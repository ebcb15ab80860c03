// Stable sorting and top-k along one dimension, of tensors with any strides and any dtype but float8. A null
// `gpu` means the CPU.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::sort {

/// Writes the first elements of each sorted line, and their int64 indices: as many as the outputs have along
/// `dim`. NaN is larger than every number, and equal values keep their order. No output may overlap `x`.
void sort(Gpu* gpu, const DLTensor& values, const DLTensor& indices, const DLTensor& x, int dim,
          bool descending);

}  // namespace nk::sort
