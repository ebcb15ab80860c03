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
/// The queries that attend together, as the rows of one tensor-core product.
inline constexpr int kMaxTeamQueries = 8;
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
  /// From one token of a step to the next: in the scratch buffer, the snapshots and the input vectors.
  int token_words, state_floats, input_bytes;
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

template <int Tokens>
struct AttentionShared {
  uint16_t queries[kMaxTeamQueries][kMaxHeadSize + kRowPadding];
  uint16_t newest[Tokens][2][kMaxHeadSize];
  float scores[2][kMaxTeamQueries][kMaxTileKeys + 8];
};

struct SamplerShared {
  uint64_t of_warps[2][kWorkerWarps];
  uint32_t bins[2][kBins];
  uint64_t weight_before;
  int chosen_bin;
  bool takes_whole_bin, pauses;
};

/// Each warp's part of each row's sum, and in the extra row of the input's sum of squares.
template <int Tokens>
struct PartialSums {
  /// The padding gives each lane its own bank.
  float parts[kWorkerWarps][Tokens][kBatchRows + kGroupRows];

  __device__ __forceinline__ float& part(int row, int token, int warp) { return parts[warp][token][row]; }
  __device__ __forceinline__ Floats<kWorkerWarps> all(int row, int token) {
    Floats<kWorkerWarps> values;
#pragma unroll
    for (int warp = 0; warp < kWorkerWarps; ++warp) values[warp] = part(row, token, warp);
    return values;
  }
};

/// One token's are few enough to lie so that a row takes two loads.
template <>
struct PartialSums<1> {
  Floats<kWorkerWarps> parts[kBatchRows + 1];

  __device__ __forceinline__ float& part(int row, int, int warp) { return parts[row][warp]; }
  __device__ __forceinline__ Floats<kWorkerWarps> all(int row, int) { return parts[row]; }
};

/// The start of a block's shared memory. The input vectors follow, and then the ring.
template <int Tokens>
struct alignas(128) DecodeShared {
  PartialSums<Tokens> sums[2];
  union alignas(16) {
    AttentionShared<Tokens> attention;
    SamplerShared sampler;
  };
  /// How many steps' keys and values are in the cache.
  volatile int cached_steps;
};

__device__ __forceinline__ void sync_workers() { named_barrier_sync(1, kWorkers); }

/// A worker thread's place in a step that takes `Tokens` tokens.
template <int Tokens>
struct Worker {
  const DecodePlan& plan;
  Ring ring;
  uint32_t shared_address;
  int warp, lane;
  /// Of the step's first token.
  int position;
  uint32_t tag;
  /// Which of each pair of buffers in shared memory is next. One sync then separates a use from the next.
  int side;
  const float* constants;
  float* state;
  char* cache;
  StageClock clock;

  __device__ __forceinline__ DecodeShared<Tokens>& shared() const {
    return shared_at<DecodeShared<Tokens>>(shared_address);
  }
  __device__ __forceinline__ uint32_t input_address(int token) const {
    return shared_address + sizeof(DecodeShared<Tokens>) + token * plan.input_bytes;
  }
  __device__ __forceinline__ uint32_t* scratch(int offset, int token = 0) const {
    return plan.scratch + (offset + token * plan.token_words);
  }
  /// Where this layer's state goes after `token`.
  __device__ __forceinline__ float* state_after(int token) const {
    return token == Tokens - 1 ? state
                               : plan.snapshots + (state - plan.state) + int64_t{token} * plan.state_floats;
  }
  /// Wherever threads share out rows, neighbours take the tokens of one row.
  __device__ __forceinline__ int own_token() const { return threadIdx.x % Tokens; }
  __device__ __forceinline__ int own_row() const { return threadIdx.x / Tokens; }
  /// The step's input at `token`, when it verifies.
  __device__ __forceinline__ int drafted(int token) const {
    return plan.tokens[position - plan.position + token];
  }
};

}  // namespace nk::megakernel
