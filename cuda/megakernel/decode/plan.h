// The decode kernel's parameter, which plan.cc works out on the host, and the layout of its shared memory.
#pragma once

#include "megakernel/megakernel.h"
#include "megakernel/ring.h"

namespace nk::megakernel {

inline constexpr int kWorkerWarps = 8;
inline constexpr int kWorkers = kWorkerWarps * kWarpSize;
inline constexpr int kMaxBlocks = kWorkers;

/// A piece of a weight matrix fills one ring slot: a group of 8 rows by this many columns. Each worker warp
/// multiplies a slice of those columns (split-K).
inline constexpr int kPieceColumns = 1024;
inline constexpr int kSliceColumns = kPieceColumns / kWorkerWarps;
/// A batch is the row groups that a block multiplies between two block syncs.
inline constexpr int kBatchGroups = 8;
inline constexpr int kBatchRows = kBatchGroups * kGroupRows;

/// A team is the queries of one KV head that are processed together, as the rows of one MMA.
inline constexpr int kMaxTeamQueries = 8;
inline constexpr int kMaxTileKeys = 64;
inline constexpr int kMaxSplits = 3 * kWarpSize;
inline constexpr int kBins = kWorkers;

/// A decode step is a sequence of GEMVs ("products"), one for each stage. Attention and the delta rule run
/// just before the output projection that reads them. Only an MTP head has the two join stages, which project
/// its two inputs, and only a mixture of experts has `kRouter`, before `kUp`. `kScreen` is the int8 part of
/// the LM head, and `kHead` is the remaining rows.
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
  kRouter,
  kStages
};

/// What is applied to a GEMV's input as it is loaded: nothing, the RMS norm's weights, or DeltaNet's per-head
/// norm and output gate.
enum class Input { kPlain, kNormed, kGatedHeads };

struct Product {
  int groups, columns;
  /// Word offsets in the scratch buffer: of the input, the output, and the residual that is added to the
  /// output (-1 for none).
  int source, target, residual;
  Input input;
};

struct DecodePlan : DecodeArguments {
  Product products[kStages];
  /// A stage's matrices are stacked, each padded to whole groups. This is the first row of each, and then a
  /// number that no row reaches.
  int first_rows[kStages][kStageMatrices + 1];
  /// Word offsets in the scratch buffer: of attention's split-KV results, and of the buffers of reduce.cuh.
  int partial_outputs, partial_sums, entries, histograms;
  /// The stride from one token of a step to the next, in the scratch buffer and in the shared-memory inputs.
  int token_words, input_bytes;
  /// Shared memory holds this many columns of a GEMV's input, so a wider GEMV takes its input in chunks.
  int chunk_columns;
  Divisor blocks;
  /// The position of the last token that the launch may take in.
  int last_position;
  int table_offset, ring_offset, slots;
  /// The query heads of a KV head form teams of `team_heads`, and each team's keys are divided among `splits`
  /// blocks (split-KV).
  int team_heads, splits;
  Divisor head_size, teams, team_count_per_kv_head, value_heads_per_key_head, expert_width;

  /// The layers' GEMVs are numbered from 0 up to `end_product`. An MTP head's joins are -2 and -1.
  int end_product;
  NK_ANYWHERE int first_product() const { return shape.is_predictor ? -2 : 0; }

  NK_ANYWHERE int first_screened_row() const { return products[kHead].groups * kGroupRows; }
  NK_ANYWHERE float* logits_of(int token) const {
    return logits + token * (first_screened_row() + screened_rows);
  }
};

inline constexpr int kDecodeThreads = kWorkers + kWriterWarps * kWarpSize;

/// How many entries of the stage table each warp has room for. Other GPUs cannot spare the shared memory for
/// two.
constexpr int entry_buffers(Architecture architecture) { return architecture.is_hopper() ? 2 : 1; }

/// The variant's size is the number of tokens in a step.
NK_DECLARE_KERNEL(decode, DecodePlan)
NK_DECLARE_KERNEL(decode_quantized, DecodePlan)

/// How many values each block sends in an all-gather (`GridReducer::exchange`) of more than one value.
inline constexpr int kWideExchange = kVerifyTokens;
inline constexpr int kEntryWords = 2 * (1 + kWideExchange) * kMaxBlocks * 2;

/// The size in words of one DeltaNet layer's `Journal`.
NK_ANYWHERE int journal_words(const DeltaShape& shape) {
  return kVerifyTokens * (shape.channels() + 2 * shape.width() + shape.value_row());
}

template <int Tokens>
struct AttentionShared {
  /// The padding avoids bank conflicts.
  uint16_t queries[kMaxTeamQueries][kMaxHeadSize + 8];
  uint16_t newest[Tokens][2][kMaxHeadSize];
  float scores[2][kMaxTeamQueries][kMaxTileKeys + 8];
  /// Whether a token's V vector holds an infinity or a NaN.
  bool overflows[Tokens];
};

template <int Tokens>
struct SamplerShared {
  uint64_t of_warps[2][Tokens][kWorkerWarps];
  alignas(16) uint32_t of_blocks[Tokens][kMaxBlocks];
  /// A bit for each group of LM head rows that the int8 pass has not ruled out.
  uint32_t candidates[2][kWorkerWarps];
  uint32_t bins[2][kBins];
  uint64_t weight_before;
  int chosen_bin;
  bool takes_whole_bin, flagged;
};

/// The experts that a layer has chosen for the token, the likeliest first and the shared one last.
struct Route {
  uint32_t keys[kWorkers];
  int experts[kWarpSize];
  /// Each expert's weight in the sum of their results. Until that is known, its logit.
  float shares[kWarpSize];
};

/// The partial sums have one extra row, which holds the input's sum of squares for the RMS norm.
inline constexpr int kSquaresRow = kBatchRows;

/// The split-K partial sums of a batch: one for each warp, token and row.
template <int Tokens>
struct PartialSums {
  /// The padding avoids bank conflicts.
  float parts[kWorkerWarps][Tokens][kBatchRows + kGroupRows];

  NK_ANYWHERE float& part(int row, int token, int warp) { return parts[warp][token][row]; }
  NK_ANYWHERE Floats<kWorkerWarps> all(int row, int token) {
    Floats<kWorkerWarps> values;
#ifdef __CUDACC__
#pragma unroll
#endif
    for (int warp = 0; warp < kWorkerWarps; ++warp) values[warp] = part(row, token, warp);
    return values;
  }
};

/// With one token, a row's eight partial sums are stored contiguously, so that two vector loads read them.
template <>
struct PartialSums<1> {
  Floats<kWorkerWarps> parts[kSquaresRow + 1];

  NK_ANYWHERE float& part(int row, int, int warp) { return parts[row][warp]; }
  NK_ANYWHERE Floats<kWorkerWarps> all(int row, int) { return parts[row]; }
};

/// The start of a block's shared memory. The input vectors follow, then each warp's entry of the stage table,
/// and then the ring.
template <int Tokens>
struct alignas(128) RoomyShared {
  PartialSums<Tokens> sums[2];
  union alignas(16) {
    AttentionShared<Tokens> attention;
    SamplerShared<Tokens> sampler;
    Route route;
  };
  /// How many steps have written their keys and values to the KV cache, and how many layers have chosen
  /// experts.
  volatile int cached_steps, routed_layers;
};

/// The same in half the room, which lets a GPU with 99 KB verify drafts for 27B models. It takes more syncs,
/// since the partial sums have one buffer, and attention uses that memory too.
template <int Tokens>
struct alignas(128) LeanShared {
  union alignas(16) {
    struct {
      PartialSums<Tokens> sums[1];
      SamplerShared<Tokens> sampler;
    };
    AttentionShared<Tokens> attention;
    Route route;
  };
  volatile int cached_steps, routed_layers;
};

constexpr bool is_lean(Architecture architecture, int tokens) {
  return tokens > 1 && !architecture.is_hopper();
}

}  // namespace nk::megakernel
