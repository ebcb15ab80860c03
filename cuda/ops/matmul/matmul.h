// The host's side of matrix products: planning, and running a plan.
#pragma once

#include <algorithm>
#include <optional>

#include "formats/formats.h"
#include "kernels.h"
#include "launch/gpu.h"

namespace nk::matmul {

/// The kernels, each in the .cu file of its name. In the order of FAMILIES in lib/ops/matmul.
enum class Family {
  /// These two are only asked for: any kernel, or any that is not Hopper's.
  kAuto,
  kPortable,
  kMma,
  kScalar,
  kDots,
  kPersistent,
  kClustered,
};

struct Tiling {
  Family family;
  /// Of one block's tile. See kernels.h.
  int rows, columns;
  /// The blocks that share a tile's depth; but for the persistent kernel, those that share its weights.
  int splits;
  /// Whether a block of the clustered kernel takes a whole multiprocessor's shared memory. Otherwise two fit,
  /// and one loads while the other starts or ends; but two may then share one while another is idle.
  bool exclusive;
  /// Whether two blocks of the clustered kernel, one above the other, load their weights together
  /// (multicast).
  bool paired = false;
  /// The panels of 64 along the depth that the clustered kernel takes in a step. Small steps cost more to
  /// issue than to move.
  int panels = 1;

  /// A request has a byte for each field, from the lowest, with the tile's sizes in fours. The last three
  /// fields share a byte.
  static Tiling decode(int64_t request) {
    const auto byte = [=](int index) { return int(request >> 8 * index & 255); };
    return {.family = Family(byte(0)),
            .rows = 4 * byte(1),
            .columns = 4 * byte(2),
            .splits = byte(3),
            .exclusive = (byte(4) & 1) != 0,
            .paired = (byte(4) & 2) != 0,
            .panels = std::max(byte(4) >> 2, 1)};
  }
};

/// The byte of a request after those of its tiling.
inline bool promises_constant_weights(int64_t request) { return request >> 40; }

/// How the kernel reads a factor.
struct FactorPlan {
  /// Whether the factor's rows are contiguous, rather than its depth.
  bool transposed = false;
  /// The bytes of an aligned copy that must be made first, or 0.
  size_t copy_bytes = 0;
};

struct Plan {
  Problem problem;
  Tiling tiling;
  /// The gate is read as the weight is.
  FactorPlan x, weight;
  TileOrder tiles;
  int blocks, shared_bytes;
  /// Of a Hopper kernel's ring.
  int stages;
  size_t scratch_bytes;
};

/// Chooses the tiling that should be fastest, unless `request` names one. Gives nothing if that one cannot
/// run the problem. The choice depends only on shapes, strides and alignments, so repeated calls give equal
/// bits.
std::optional<Plan> make_plan(const DeviceTraits& traits, const Problem& problem, const Tiling& request);

/// What `Output::aligned` should be.
bool is_output_aligned(const Problem& problem);

void run(Gpu& gpu, const Plan& plan);

/// Here the weight and the gate each have a format of their own. The strides of a quantised one count bytes.
void run_on_cpu(const Problem& problem, const formats::Packing& weight, const formats::Packing& gate);

/// The row length of a factor's aligned copy.
inline int64_t padded_depth(int depth) { return ceil_div(depth, kChunkColumns) * int64_t{kChunkColumns}; }

/// The matrices in a batch that differ: along an axis on which they repeat there is one.
inline Batch distinct_batches(const Matrices& matrices, Batch batches) {
  return {matrices.inner_batch ? batches.inner : 1, matrices.outer_batch ? batches.outer : 1};
}

}  // namespace nk::matmul
