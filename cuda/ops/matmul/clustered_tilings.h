// The tilings of the clustered kernel: those that can run a product, and those worth considering.
#pragma once

#include <vector>

#include "matmul.h"

namespace nk::matmul::clustered {

/// The stages that fit in a block's shared memory.
int most_stages(const DeviceTraits& traits, const Tiling& tiling);

int shared_bytes(const DeviceTraits& traits, const Tiling& tiling, int stages);

/// Clusters of over two blocks do not divide every group of multiprocessors (GPC), and leave some idle.
inline int usable_multiprocessors(const DeviceTraits& traits, int cluster) {
  if (cluster <= 2) return traits.multiprocessors;
  return std::max(cluster == 6 ? traits.multiprocessors * 3 / 4 : traits.multiprocessors * 6 / 7, 1);
}

// Of `plan`, these two read only the problem and how its factors are read.

bool can_run(const DeviceTraits& traits, const Plan& plan, const Tiling& tiling);

/// Tilings whose tiles divide the product evenly and fill the multiprocessors. Not all of them can run.
std::vector<Tiling> candidates(const DeviceTraits& traits, const Plan& plan);

}  // namespace nk::matmul::clustered
