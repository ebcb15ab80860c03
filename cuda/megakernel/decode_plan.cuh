// What the stages of the decode kernel share: the plan made on the host, and a worker's place in it.
#pragma once

#include "exchange.cuh"
#include "stage_clock.cuh"

namespace nk::megakernel {

inline constexpr int kWorkerWarps = 8;
inline constexpr int kWorkers = kWorkerWarps * kWarpSize;
inline constexpr int kMaxBlocks = kWorkers;

/// A piece of a matrix is one group of rows by this many columns, of which each warp takes a slice.
inline constexpr int kPieceColumns = 1024;
inline constexpr int kSliceColumns = kPieceColumns / kWorkerWarps;
/// The groups that a block multiplies between two of its syncs.
inline constexpr int kBatchGroups = 8;
inline constexpr int kBatchRows = kBatchGroups * kGroupRows;

inline constexpr int kMaxHeadSize = 256;
/// The query heads that attend together, as the rows of one tensor-core product.
inline constexpr int kMaxTeamHeads = 8;
inline constexpr int kMaxTileKeys = 64;
inline constexpr int kMaxSplits = 3 * kWarpSize;
inline constexpr int kBins = kWorkers;

/// A step is a run of matrix-vector products. The mixers run just before the products that read them.
enum Stage { kDeltaIn, kAttentionIn, kDeltaOut, kAttentionOut, kUp, kDown, kHead, kStages };

struct Product {
  int groups, columns;
  /// Offsets in the scratch buffer. `residual` is what the result is added to.
  int source, target, residual;
  /// How many of the model's constants the stage takes.
  int constants;

  __host__ __device__ int64_t bytes() const { return int64_t{groups} * kGroupRows * columns * 2; }
};

struct DecodePlan : DecodeArguments {
  Product products[kStages];
  /// Offsets in the scratch buffer.
  int partial_outputs, partial_sums, candidates, histograms;
  Divisor blocks;
  int ring_offset, slots;
  /// The query heads of a KV head form teams, and a team's keys are dealt out to `splits` blocks.
  int team_heads, splits;
  Divisor teams, team_count_per_kv_head, value_heads_per_key_head;

  __host__ __device__ int products_per_step() const { return 4 * shape.layers + 1; }

  __host__ __device__ Stage stage(int index) const {
    const int layer = index / 4, part = index % 4;
    if (layer == shape.layers) return kHead;
    return Stage(part < 2 ? 2 * part + !shape.is_delta[layer] : part + 2);
  }

  /// Where the share of `block` starts among a product's groups.
  __device__ __forceinline__ int first_group(const Product& product, int block) const {
    return blocks.quotient(product.groups * block);
  }
};

/// How many pieces of `bytes` to have under way.
__device__ __forceinline__ int copies_in_flight(const DecodePlan& plan, int bytes, int bytes_in_flight) {
  return min(plan.slots, max(2, int(__fdividef(bytes_in_flight + 1, bytes))));
}

struct AttentionShared {
  uint16_t queries[kMaxTeamHeads][kMaxHeadSize + kRowPadding];
  uint16_t newest[2][kMaxHeadSize];
  float scores[2][kMaxTeamHeads][kMaxTileKeys + 8];
};

struct SamplerShared {
  uint64_t of_warps[2][kWorkerWarps];
  uint32_t bins[2][kBins];
  uint64_t weight_before;
  int chosen_bin;
  bool takes_whole_bin;
};

/// The start of a block's shared memory. The input vector follows, and then the ring.
struct alignas(128) DecodeShared {
  /// Each warp's part of each row's sum, and in the extra row of the input's sum of squares.
  Floats<kWorkerWarps> sums[2][kBatchRows + 1];
  union alignas(16) {
    AttentionShared attention;
    SamplerShared sampler;
  };
  /// How many steps' keys and values are in the cache.
  volatile int cached_steps;
};

/// A worker thread's place in the step.
struct Worker {
  const DecodePlan& plan;
  Ring ring;
  uint32_t shared_address;
  int warp, lane;
  int position;
  uint32_t tag;
  /// Which of each pair of buffers in shared memory is next. One sync then separates a use from the next.
  int side;
  const float* constants;
  float* state;
  char* cache;
  StageClock clock;

  __device__ __forceinline__ DecodeShared& shared() const { return shared_at<DecodeShared>(shared_address); }
  __device__ __forceinline__ uint32_t input_address() const { return shared_address + sizeof(DecodeShared); }
  __device__ __forceinline__ uint32_t* scratch(int offset) const { return plan.scratch + offset; }
  __device__ __forceinline__ static void sync() { named_barrier_sync(1, kWorkers); }
};

}  // namespace nk::megakernel
