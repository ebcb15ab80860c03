// Predicts how long a tiling takes, so that planning can choose among them.
#pragma once

#include "matmul.h"

namespace nk::matmul {

/// What a tiling makes of a problem.
struct Workload {
  int64_t tiles;
  /// Of the whole depth.
  int steps;
};

/// The shared memory that a block of the clustered kernel may take, and the stages that fit in it.
int clustered_shared_room(const DeviceTraits& traits, const Tiling& tiling);
int clustered_stages(const DeviceTraits& traits, const Tiling& tiling);

/// In microseconds on an H100. On other GPUs only the ranking is meant to hold.
double predict_time(const DeviceTraits& traits, const Problem& problem, const Tiling& tiling,
                    const Workload& work);

}  // namespace nk::matmul
