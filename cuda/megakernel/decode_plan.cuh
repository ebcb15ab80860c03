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
/// Only a predictor has the two joins. `kHead` takes the rows of the LM head that `kScreen` leaves.
enum Stage {
  kDeltaIn,
  kAttentionIn,
  kDeltaOut,
  kAttentionOut,
  kUp,
  kDown,
  kJoinToken,
  kJoinHidden,
  kHead,
  kScreen,
  kStages
};

struct Product {
  int groups, columns;
  /// Offsets in the scratch buffer. `residual` is what the result is added to.
  int source, target, residual;
  /// How many of the model's constants the stage takes.
  int constants;

  __host__ __device__ int64_t bytes() const { return int64_t{groups} * kGroupRows * columns * 2; }
};

/// A block's groups of a product.
struct Share {
  int first, stride, count;

  __device__ __forceinline__ int group(int index) const { return first + index * stride; }
  template <int GroupRows = kGroupRows>
  __device__ __forceinline__ int row(int index) const {
    return group(index / unsigned{GroupRows}) * GroupRows + index % unsigned{GroupRows};
  }
};

struct DecodePlan : DecodeArguments {
  Product products[kStages];
  /// Offsets in the scratch buffer.
  int partial_outputs, partial_sums, entries, histograms;
  /// From one token of a step to the next: in the scratch buffer and the input vectors.
  int token_words, input_bytes;
  int delta_layers;
  Divisor blocks;
  int ring_offset, slots;
  /// The query heads of a KV head form teams, and a team's keys are dealt out to `splits` blocks.
  int team_heads, splits;
  Divisor teams, team_count_per_kv_head, value_heads_per_key_head;

  /// The products before the head's are numbered from the first layer's.
  __host__ __device__ int first_product() const { return shape.is_predictor ? -2 : 0; }
  __host__ __device__ int end_product() const { return 4 * shape.layers; }

  __host__ __device__ Stage stage(int index) const {
    if (index < 0) return Stage(kHead + index);
    const int layer = index / 4, part = index % 4;
    return Stage(part < 2 ? 2 * part + !shape.is_delta[layer] : part + 2);
  }

  __device__ __forceinline__ int first_screened_row() const { return products[kHead].groups * kGroupRows; }
  __device__ __forceinline__ float* logits_of(int token) const {
    return logits + token * (first_screened_row() + screened_rows);
  }

  /// A block takes a run of a layer's rows.
  __device__ __forceinline__ Share share(Stage stage) const {
    const int groups = products[stage].groups, first = blocks.quotient(groups * blockIdx.x);
    return {first, 1, blocks.quotient(groups * (blockIdx.x + 1)) - first};
  }
  /// The head's rows are dealt out in turn, since likely tokens are neighbours.
  __device__ __forceinline__ Share dealt_share(Stage stage) const {
    return {int(blockIdx.x), blocks.value,
            blocks.quotient(products[stage].groups + blocks.value - 1 - blockIdx.x)};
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
  /// Whether a token's values are not all finite.
  bool overflows[Tokens];
};

template <int Tokens>
struct SamplerShared {
  uint64_t of_warps[2][Tokens][kWorkerWarps];
  alignas(16) uint32_t of_blocks[Tokens][kMaxBlocks];
  /// A bit for each group of rows that screening has not ruled out.
  uint32_t candidates[2][kWorkerWarps];
  uint32_t bins[2][kBins];
  uint64_t weight_before;
  int chosen_bin;
  bool takes_whole_bin, flagged;
};

/// The extra row is the input's sum of squares.
inline constexpr int kSquaresRow = kBatchRows;

/// Each warp's part of each row's sum.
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
  Floats<kWorkerWarps> parts[kSquaresRow + 1];

  __device__ __forceinline__ float& part(int row, int, int warp) { return parts[row][warp]; }
  __device__ __forceinline__ Floats<kWorkerWarps> all(int row, int) { return parts[row]; }
};

/// The start of a block's shared memory. The input vectors follow, and then the ring.
template <int Tokens>
struct alignas(128) DecodeShared {
  PartialSums<Tokens> sums[2];
  union alignas(16) {
    AttentionShared<Tokens> attention;
    SamplerShared<Tokens> sampler;
  };
  /// How many steps' keys and values are in the cache.
  volatile int cached_steps;
};

/// What a DeltaNet layer notes of a step that verifies, so that its state can end at any of the step's
/// tokens. The layers' journals follow the tokens' copies of the scratch buffer.
struct Journal {
  const DeltaShape& shape;
  uint32_t* start;

  __host__ __device__ static int words(const DeltaShape& shape) {
    return kVerifyTokens * (shape.channels() + 2 * shape.width() + shape.value_row());
  }
  /// The inputs of a channel's convolution that the step's tokens pushed out of its history.
  __device__ __forceinline__ float* dropped_inputs(int channel) const {
    return reinterpret_cast<float*>(start) + channel * kVerifyTokens;
  }
  /// For each token: the changes of two columns, and the decay.
  __device__ __forceinline__ Floats<4>* changes(int column) const {
    return reinterpret_cast<Floats<4>*>(dropped_inputs(shape.channels() + 2 * column));
  }
  /// Other blocks read these, so they are tagged, and steps take two copies in turn.
  __device__ __forceinline__ uint32_t* keys(int step, int token) const {
    return start + kVerifyTokens * (shape.channels() + 2 * shape.width()) +
           (step % 2 * kVerifyTokens + token) * shape.key_heads * kDeltaHeadSize;
  }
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
  /// How many DeltaNet layers the step has been through.
  int delta_layer;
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
  __device__ __forceinline__ float* state() const {
    return plan.state + int64_t{delta_layer} * plan.shape.delta.state_floats();
  }
  __device__ __forceinline__ Journal journal() const {
    return {plan.shape.delta, scratch(delta_layer * Journal::words(plan.shape.delta), kVerifyTokens)};
  }
  /// Wherever threads share out rows, neighbours take the tokens of one row.
  __device__ __forceinline__ int own_token() const { return threadIdx.x % Tokens; }
  __device__ __forceinline__ int own_row() const { return threadIdx.x / Tokens; }
  /// How many tokens the launch has taken before this step.
  __device__ __forceinline__ int taken() const { return position - plan.position; }
  /// The step's input at `token`, when it verifies.
  __device__ __forceinline__ int drafted(int token) const { return plan.tokens[taken() + token]; }
};

}  // namespace nk::megakernel
