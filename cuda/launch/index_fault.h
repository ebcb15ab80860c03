#pragma once

#include <cstdint>

#include "primitives/arithmetic.h"

namespace nk {

/// Where a kernel notes an index that was out of range, for the host to report. Threads may race to write it,
/// so each field is one word that makes sense alone.
struct IndexFault {
  int64_t index;
  /// Not zero once `index` has been set.
  int32_t raised;
};

/// Whether `index` is from 0 to `size` - 1. Notes a fault if it is not.
NK_ANYWHERE bool admits_index(int64_t index, int64_t size, volatile IndexFault* fault) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) return true;
  fault->index = index;
#ifdef __CUDA_ARCH__
  __threadfence_system();
#endif
  fault->raised = 1;
  return false;
}

}  // namespace nk
