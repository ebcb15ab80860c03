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

/// In microseconds on an H200. On other GPUs only the ranking is meant to hold.
double predict_time(const DeviceTraits& traits, const Problem& problem, const Tiling& tiling,
                    const Workload& work);

}  // namespace nk::matmul
