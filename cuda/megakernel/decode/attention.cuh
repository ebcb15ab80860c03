// Attention for one decode step, split over the keys (split-KV, as in flash-decoding).
//
// The KV cache streams through the ring in tiles, like the weights, so it is on chip before the query exists.
// Tile j always goes to split j % splits, so within a launch a new key is read back only by a block that
// appended it. For each tile the warps divide up the keys to compute Q K^T, and then the columns of V to
// compute P V. A second pass merges the splits. Query g of a team (plan.h) is token g % Tokens of head g /
// Tokens.
#pragma once

#include "primitives/softmax_part.cuh"
#include "worker.cuh"

namespace nk::megakernel {

__host__ __device__ constexpr int tile_keys(int head_size) {
  return head_size == kMaxHeadSize ? kMaxTileKeys / 2 : kMaxTileKeys;
}

/// Divides attention up to `position` into shares, each run by one block. Share i is KV split i / teams of
/// team i % teams.
struct AttentionShares {
  int tiles, splits, count;

  __device__ __forceinline__ AttentionShares(const DecodePlan& plan, int position)
      : tiles((plan.shape.attention.head_size == kMaxHeadSize ? position / tile_keys(kMaxHeadSize)
                                                              : position / kMaxTileKeys) +
              1),
        splits(min(tiles, plan.splits)),
        count(splits * plan.teams.value) {}
};

/// The producer's side: pushes the K and V tiles that `run_attention` reads in a step whose last token is at
/// `position`.
__device__ __forceinline__ void stream_cache(RingWriter& ring, const DecodePlan& plan, const char* cache,
                                             int position, int bytes_in_flight) {
  const AttentionShape& shape = plan.shape.attention;
  const AttentionShares shares(plan, position);
  const int keys = tile_keys(shape.head_size), row_bytes = (shape.head_size + kRowPadding) * 2;
  const int in_flight = copies_in_flight(plan, keys * row_bytes, bytes_in_flight);
  for (int share = blockIdx.x; share < shares.count; share += gridDim.x) {
    const int kv_head = plan.team_count_per_kv_head.quotient(plan.teams.remainder(share));
    for (int tile = plan.teams.quotient(share); tile < shares.tiles; tile += plan.splits) {
      const char* source = cache + kv_head * shape.head_stride() * 2 + int64_t{tile} * keys * row_bytes;
#pragma unroll 1
      for (int half = 0; half < 2; ++half, source += half_cache_bytes(shape)) {
        ring.push(source, min(keys, position + 1 - tile * keys) * row_bytes, in_flight, true);
      }
    }
  }
}

template <typename T, int HeadSize, int Tokens>
class AttentionShare {
  static constexpr int kKeys = tile_keys(HeadSize);
  static constexpr int kRowBytes = (HeadSize + kRowPadding) * 2;
  static constexpr int kLaneValues = HeadSize / kWarpSize;
  static constexpr int kWarpColumns = HeadSize / kWorkerWarps;

 public:
  __device__ __forceinline__ AttentionShare(Worker<Tokens>& worker, int share)
      : worker_(worker),
        plan_(worker.plan),
        shared_(worker.shared().attention),
        team_(plan_.teams.remainder(share)),
        split_(plan_.teams.quotient(share)) {}

  __device__ __forceinline__ void run(int tiles) {
    int last_tile = split_;
    while (last_tile + plan_.splits < tiles) last_tile += plan_.splits;
    receive_heads(Tokens == 1 ? last_tile == tiles - 1 : worker_.position < (last_tile + 1) * kKeys);
    sync_workers();
    worker_.clock.lap(kAttentionWait);
#pragma unroll 1
    for (int tile = split_; tile <= last_tile; tile += plan_.splits) {
      const uint32_t keys = worker_.ring.acquire(), values = worker_.ring.acquire();
      const int newest_row = worker_.position - tile * kKeys;
      if (newest_row < kKeys) complete_tile(keys, values, newest_row);
      if (worker_.warp < kKeys / 8) score(keys);
      sync_workers();
      accumulate(values, newest_row + query_token());
      worker_.side ^= 1;
      if (tile == last_tile) publish_partial();
      if (newest_row < kKeys) Ring::fence_slot_writes();
      Ring::release(keys);
      Ring::release(values);
    }
  }

 private:
  __device__ __forceinline__ int query_token() const { return worker_.lane / 4u % Tokens; }

  /// Receives the team's queries, one to a warp, and applies the QK norm and RoPE. A block that `appends`
  /// also receives the step's keys and values, and writes them to the KV cache.
  __device__ __forceinline__ void receive_heads(bool appends) {
    const AttentionShape& shape = plan_.shape.attention;
    const int column = worker_.lane * kLaneValues, kv_head = plan_.team_count_per_kv_head.quotient(team_);
#pragma unroll 1
    for (int i = worker_.warp; i < (plan_.team_heads + (appends ? 2 : 0)) * Tokens; i += kWorkerWarps) {
      const int token = i % Tokens, position = worker_.position + token;
      const int half = i / Tokens - plan_.team_heads;  // 0 for the key, 1 for the value
      const int head = half < 0 ? team_ * plan_.team_heads + i / Tokens
                                : shape.query_heads + half * shape.kv_heads + kv_head;
      const auto weights = load_floats<kLaneValues>(worker_.constants + (half < 0 ? 0 : HeadSize) + column);
      const Rotation<kLaneValues> rotate(plan_.constants, position);
      const uint32_t* source =
          worker_.scratch(plan_.products[kAttentionIn].target + head * HeadSize + column, token);
      Floats<kLaneValues> values;
      poll([&] { return peek(values, source, worker_.tag); });
      if (half < 1) values = rotate(shape.norm.size ? normalize_head(values, weights, shape.norm) : values);
      store_elements(
          reinterpret_cast<T*>(half < 0 ? shared_.queries[i] : shared_.newest[token][half]) + column, values);
      if (half < 0) continue;
      if (Tokens > 1 && half == 1) {
        const auto stored =
            load_elements<kLaneValues>(reinterpret_cast<T*>(shared_.newest[token][half]) + column);
        shared_.overflows[token] = __any_sync(kAllLanes, dot(stored, {}) != 0);
      }
      T* rows = reinterpret_cast<T*>(worker_.cache) + (half * shape.kv_heads + kv_head) * shape.head_stride();
      store_elements(rows + int64_t{position} * (HeadSize + kRowPadding) + column, values);
    }
  }

  /// The tile was prefetched before this step's keys and values existed, so they are patched in here from
  /// `first_row` on (they may span two tiles). The V rows after them are zeroed: they may hold NaN, and a
  /// masked weight of 0 times NaN is NaN. For the same reason, a draft token whose V overflowed would corrupt
  /// the tokens before it. Its V is replaced by zeros and its K by NaN, which affects only the queries that
  /// attend to it.
  __device__ __forceinline__ void complete_tile(uint32_t keys, uint32_t values, int first_row) {
    constexpr int kChunks = HeadSize / kChunkColumns;
    static_assert(Tokens * 2 * kChunks <= kWorkers);
    const int token = threadIdx.x / (2 * kChunks), row = first_row + token;
    if (token < Tokens && row >= 0 && row < kKeys) {
      const int half = threadIdx.x / kChunks % 2, chunk = threadIdx.x % kChunks;
      uint4 words = reinterpret_cast<const uint4*>(shared_.newest[token][half])[chunk];
      if (Tokens > 1 && shared_.overflows[token]) words = {half ? 0 : ~0u};
      shared_at<uint4>((half ? values : keys) + row * kRowBytes + chunk * 16) = words;
    }
#pragma unroll 1
    for (int at = (first_row + Tokens) * kRowBytes + threadIdx.x * 16; at < kKeys * kRowBytes;
         at += kWorkers * 16) {
      shared_at<uint4>(values + at) = {};
    }
    sync_workers();
  }

  /// Computes Q K^T for this warp's eight keys. Row g is query g. Rows past the team's queries hold garbage
  /// that is never published.
  __device__ __forceinline__ void score(uint32_t keys) {
    const int lane = worker_.lane;
    const uint32_t query_address = shared_address(&shared_.queries[lane % 8][lane / 8 * kChunkColumns]);
    const uint32_t key_address = keys + (worker_.warp * 8 + lane % 8) * kRowBytes + lane / 8 * 16;
    float sums[2][4] = {};
#pragma unroll
    for (int column = 0; column < HeadSize; column += 32) {
      uint32_t query[4], key[4];
      load_matrices(query, query_address + column * 2);
      load_matrices(key, key_address + column * 2);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t left[] = {query[2 * i], 0, query[2 * i + 1], 0};
        mma_16x8x16<T>(sums[i], left, key[2 * i], key[2 * i + 1]);
      }
    }
    const float scale = plan_.shape.attention.scale * kLog2E;
    own_scores()[worker_.warp * 4] = {(sums[0][0] + sums[1][0]) * scale, (sums[0][1] + sums[1][1]) * scale};
  }

  __device__ __forceinline__ float2* own_scores() const {
    return reinterpret_cast<float2*>(shared_.scores[worker_.side][worker_.lane / 4]) + worker_.lane % 4;
  }

  /// The online softmax and P V, for this warp's columns of the output. Every warp computes the same softmax
  /// statistics.
  __device__ __forceinline__ void accumulate(uint32_t values, int last_row) {
    float2 scores[kKeys / 8];
    float maximum = maximum_;
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const int row = i * 8 + worker_.lane % 4 * 2;
      scores[i] = own_scores()[i * 4];
      if (row > last_row) scores[i].x = -INFINITY;
      if (row >= last_row) scores[i].y = -INFINITY;
      maximum = fmaxf(maximum, fmaxf(scores[i].x, scores[i].y));
    }
    maximum = ceilf(warp_max<4>(maximum));  // the tag in its low byte cannot change a whole number
    const float rescale = fast_exp2(maximum_ - maximum);
    maximum_ = maximum;
    sum_ *= rescale;
    uint32_t weights[kKeys / 8];
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const float first = fast_exp2(scores[i].x - maximum), second = fast_exp2(scores[i].y - maximum);
      sum_ += first + second;
      weights[i] = pack_pair<T>(first, second);
    }
#pragma unroll
    for (int block = 0; block < kWarpColumns / 8; ++block) {
      float sums[4] = {output_[block][0] * rescale, output_[block][1] * rescale};
#pragma unroll
      for (int row = 0; row < kKeys; row += 32) {
        uint32_t right[4];
        load_matrices_transposed(
            right, values + (row + worker_.lane) * kRowBytes + (worker_.warp * kWarpColumns + block * 8) * 2);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint32_t left[] = {weights[row / 8 + 2 * i], 0, weights[row / 8 + 2 * i + 1], 0};
          mma_16x8x16<T>(sums, left, right[2 * i], right[2 * i + 1]);
        }
      }
      output_[block] = {sums[0], sums[1]};
    }
  }

  /// Publishes this split's result. The layout is [head, column / 4, split, 4], so that a merging warp's
  /// loads are contiguous.
  __device__ __forceinline__ void publish_partial() {
    const float sum = warp_sum<4>(sum_);
    if (worker_.lane / 4 >= plan_.team_heads * Tokens) return;
    const int head = team_ * plan_.team_heads + worker_.lane / 4 / Tokens;
    const int column = head * HeadSize + worker_.warp * kWarpColumns + (worker_.lane & 2) * 2;
    uint32_t* target = worker_.scratch(
        plan_.partial_outputs + column * kMaxSplits + split_ * 4 + (worker_.lane & 1) * 2, query_token());
#pragma unroll
    for (int block = 0; block < kWarpColumns / 8; ++block) {
      publish<2>(target + block * 8 * kMaxSplits, output_[block], worker_.tag);
    }
    if (worker_.warp == 0 && worker_.lane % 4 == 0) {
      publish<2>(worker_.scratch(plan_.partial_sums + (head * kMaxSplits + split_) * 2, query_token()),
                 {maximum_, sum}, worker_.tag);
    }
  }

  Worker<Tokens>& worker_;
  const DecodePlan& plan_;
  AttentionShared<Tokens>& shared_;
  const int team_, split_;
  Floats<2> output_[kWarpColumns / 8] = {};
  float maximum_ = -INFINITY, sum_ = 0;
};

/// Merges the KV splits for four columns of a head, and applies any output gate. Each lane loads `Rounds`
/// splits.
template <int Rounds, int Tokens>
__device__ __forceinline__ void merge_columns(Worker<Tokens>& worker, int token, int column, int splits) {
  const DecodePlan& plan = worker.plan;
  const AttentionShape& shape = plan.shape.attention;
  const int head = column >> (31 - __clz(shape.head_size));
  float gate = 1;
  if (shape.gated) {
    Floats<1> projected;
    const uint32_t* source =
        worker.scratch(plan.products[kAttentionIn].target + shape.gate_row() + column, token);
    poll([&] { return peek(projected, source + worker.lane % 4, worker.tag); });
    gate = sigmoid(projected[0]);
  }
  Floats<4> outputs[Rounds];
  Floats<2> softmax[Rounds];
  poll([&] {
    uint32_t pending = 0;
#pragma unroll
    for (int i = 0; i < Rounds; ++i) {
      const int split = min(i * kWarpSize + worker.lane, splits - 1);
      pending |=
          peek(outputs[i], worker.scratch(plan.partial_outputs + column * kMaxSplits + split * 4, token),
               worker.tag);
      pending |= peek(softmax[i], worker.scratch(plan.partial_sums + (head * kMaxSplits + split) * 2, token),
                      worker.tag);
    }
    return pending;
  });
  SoftmaxPart parts[Rounds];
#pragma unroll
  for (int i = 0; i < Rounds; ++i) {
    parts[i] = {i * kWarpSize + worker.lane < splits ? softmax[i][0] : -INFINITY, softmax[i][1], outputs[i]};
  }
  const SoftmaxPart merged = merge_parts(parts, kWarpSize);
  const Floats<4>& sums = merged.values;
  const float own =
      worker.lane & 2 ? (worker.lane & 1 ? sums[3] : sums[2]) : (worker.lane & 1 ? sums[1] : sums[0]);
  if (worker.lane >= 4) return;
  publish<1>(worker.scratch(plan.products[kAttentionOut].source + column + worker.lane, token),
             {__fdividef(own * gate, merged.sum)}, worker.tag);
}

template <typename T, int Tokens>
__device__ __forceinline__ void run_attention(Worker<Tokens>& worker) {
  const DecodePlan& plan = worker.plan;
  const AttentionShape& shape = plan.shape.attention;
  const AttentionShares shares(plan, worker.position + Tokens - 1);
#pragma unroll 1
  for (int share = blockIdx.x; share < shares.count; share += gridDim.x) {
    if (shape.head_size == 64) {
      AttentionShare<T, 64, Tokens>(worker, share).run(shares.tiles);
    } else if (shape.head_size == 128) {
      AttentionShare<T, 128, Tokens>(worker, share).run(shares.tiles);
    } else {
      AttentionShare<T, 256, Tokens>(worker, share).run(shares.tiles);
    }
  }
  worker.clock.lap(kAttentionLap);
#pragma unroll 1
  for (int task = worker.warp * gridDim.x + blockIdx.x; task < shape.width() / 4 * Tokens;
       task += kWorkerWarps * gridDim.x) {
    // Leave out any split whose keys all come after this token.
    const int token = task % Tokens, splits = AttentionShares(plan, worker.position + token).splits;
    if (splits <= kWarpSize) {
      merge_columns<1>(worker, token, task / Tokens * 4, splits);
    } else {
      merge_columns<kMaxSplits / kWarpSize>(worker, token, task / Tokens * 4, splits);
    }
  }
  worker.cache += 2 * half_cache_bytes(shape);
  worker.clock.lap(kMergeLap);
}

}  // namespace nk::megakernel
