#pragma once

#include <cstdint>

namespace nk {

/// Where a kernel notes an index that was out of range, for the host to report. Threads may race to write it,
/// so each field is one word that makes sense alone.
struct IndexFault {
  int64_t index;
  /// Not zero once `index` has been set.
  int32_t raised;
};

}  // namespace nk
