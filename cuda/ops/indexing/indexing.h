// Ops that read or write where a tensor of int32 or int64 indices says. Tensors may have any strides and
// dtype. A null `gpu` means the CPU.
//
// An index out of range is never followed: reading through it gives zero, and writing does nothing. It is
// noted in `fault`, which for a GPU is host memory that the GPU can write. On the CPU, nothing is then
// written at all.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"
#include "launch/index_fault.h"

namespace nk::indexing {

/// `out[i][j] = x[i][index[i][j]]`, for `dim` 1. `out` has the shape of `index`, which has the rank of `x`.
void gather(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, const DLTensor& index,
            IndexFault* fault);

/// `out[i][j][k] = x[i][index[j][k]]`, for `dim` 1: the dimensions of `index` take the place of `dim`. If
/// `index` has none, `out` may have one of size 1 there.
void select(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, const DLTensor& index,
            IndexFault* fault);

/// `out[i][index[i][j]] = source[i][j]`, for `dim` 1. Of several values for one element, the last is kept. A
/// `source` of no dimensions is used for all.
void scatter(Gpu* gpu, const DLTensor& out, int dim, const DLTensor& index, const DLTensor& source,
             IndexFault* fault);

}  // namespace nk::indexing
