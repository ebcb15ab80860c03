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

/// The log2 of the number of keys in a tile, which fills a piece of the ring and lies within one page.
__host__ __device__ constexpr int tile_shift(int head_size) { return head_size > kMaxHeadSize / 2 ? 5 : 6; }
static_assert(1 << tile_shift(0) == kMaxTileKeys && kPageSize % kMaxTileKeys == 0);

/// Divides the attention of the tokens from `first` to `last` into shares, each run by one block. Share i is
/// KV split i / teams of team i % teams.
struct AttentionShares {
  int first_tile, end_tile;
  /// Tile j goes to split j % `stride`. A sliding window spans at least that many tiles, so no split ever
  /// runs out of keys, and leaves a stale result (exchange.cuh).
  int stride;
  /// The numbers of splits and of shares that have keys.
  int splits, count;

  __device__ __forceinline__ AttentionShares(const DecodePlan& plan, int window, int first, int last) {
    const int shift = tile_shift(plan.shape.attention.head_size);
    first_tile = max(first + 1 - window, 0) >> shift;
    end_tile = (last >> shift) + 1;
    stride = min(plan.splits, ((window - 1) >> shift) + 1);
    splits = min(end_tile, stride);
    count = splits * plan.teams.value;
  }

  __device__ __forceinline__ int first_tile_of(int split) const {
    return split >= first_tile ? split : split + ceil_div(first_tile - split, stride) * stride;
  }
};

/// The address in a layer's KV cache of a key (`half` 0) or a value (`half` 1). `page` holds `position`.
__device__ __forceinline__ char* cache_row(const DecodePlan& plan, const StageEntry& entry, int page,
                                           int half, int kv_head, int position) {
  const AttentionShape& shape = plan.shape.attention;
  const int64_t head = (int64_t{page} * 2 + half) * shape.kv_heads + kv_head;
  return in_global(entry.memory) +
         (head * kPageSize + position % unsigned{kPageSize}) * (shape.head_size * 2);
}

__device__ __forceinline__ int page_of(const DecodePlan& plan, int position) {
  return __ldg(plan.pages + position / unsigned{kPageSize});
}

/// The pages of 32 evenly spaced positions, one in each lane. They seldom change within a launch, and loading
/// them for every tile would stall the stream.
class TilePages {
 public:
  __device__ __forceinline__ void select(const DecodePlan& plan, int first, int stride) {
    if (first == first_ && stride == stride_) return;
    first_ = first, stride_ = stride;
    page_ = page_of(plan, min(first + lane_index() * stride, plan.last_position));
  }

  __device__ __forceinline__ int operator[](int index) const { return __shfl_sync(kAllLanes, page_, index); }

 private:
  int first_ = -1, stride_ = 0, page_ = 0;
};

/// The producer's side: pushes the K and V tiles that `run_attention` reads for the tokens from `first` to
/// `last`.
__device__ __forceinline__ void stream_cache(RingWriter& ring, TilePages& pages, const DecodePlan& plan,
                                             const StageEntry& entry, int first, int last,
                                             int bytes_in_flight) {
  const AttentionShares shares(plan, warp_uniform(entry.window), first, last);
  const int head_size = plan.shape.attention.head_size, keys = 1 << tile_shift(head_size),
            run_keys = keys / kRuns;
  const int in_flight = pieces_in_flight(plan, keys * head_size * 2, bytes_in_flight);
  for (int share = blockIdx.x; share < shares.count; share += gridDim.x) {
    const int kv_head = plan.team_count_per_kv_head.quotient(plan.teams.remainder(share));
    int tile = shares.first_tile_of(plan.teams.quotient(share));
    for (unsigned index = 0; tile < shares.end_tile; tile += shares.stride, ++index) {
      if (index % kWarpSize == 0) pages.select(plan, tile * keys, shares.stride * keys);
      const int page = pages[index % kWarpSize], key = tile * keys + lane_index() % kRuns * run_keys;
      const int bytes = max(0, min(run_keys, last + 1 - key)) * head_size * 2;
#pragma unroll 1
      for (int half = 0; half < 2; ++half)
        ring.push(cache_row(plan, entry, page, half, kv_head, key), bytes, in_flight);
    }
  }
}

/// A head is padded on chip to `HeadSize`, which is 64, 128 or 256.
///
/// Each run of a tile's piece holds neighbouring keys, and `ldmatrix` takes one key from each run. So the
/// MMAs see the keys in another order: their key 8i + r is key i of run r.
template <typename T, int HeadSize, int Tokens>
class AttentionShare {
  static constexpr int kKeys = 1 << tile_shift(HeadSize);
  static constexpr int kRunKeys = kKeys / kRuns;
  static constexpr int kLaneValues = HeadSize / kWarpSize;
  static constexpr int kWarpColumns = HeadSize / kWorkerWarps;

 public:
  __device__ __forceinline__ AttentionShare(Worker<Tokens>& worker, int share)
      : worker_(worker),
        plan_(worker.plan),
        shared_(worker.shared().attention),
        team_(plan_.teams.remainder(share)),
        split_(plan_.teams.quotient(share)),
        head_size_(plan_.shape.attention.head_size) {}

  __device__ __forceinline__ void run(const AttentionShares& shares, int window) {
    const int first_tile = shares.first_tile_of(split_);
    int last_tile = first_tile;
    while (last_tile + shares.stride < shares.end_tile) last_tile += shares.stride;
    receive_heads(worker_.position < (last_tile + 1) * kKeys);
    sync_workers();
    worker_.clock.lap(kAttentionWait);
#pragma unroll 1
    for (int tile = first_tile; tile <= last_tile; tile += shares.stride) {
      const uint32_t keys = worker_.ring.acquire(), values = worker_.ring.acquire();
      const int newest_row = worker_.position - tile * kKeys;
      if (newest_row < kKeys) complete_tile(keys, values, newest_row);
      if (worker_.warp < kRunKeys) score(keys);
      sync_workers();
      accumulate(values, newest_row + query_token(), window);
      worker_.side ^= 1;
      if (tile == last_tile) publish_partial();
      if (newest_row < kKeys) Ring::fence_slot_writes();
      Ring::release(keys);
      Ring::release(values);
    }
  }

 private:
  __device__ __forceinline__ int query_token() const { return worker_.lane / 4u % Tokens; }

  /// The byte offset of a key's row within its tile's slot.
  __device__ __forceinline__ int row_offset(int key) const {
    return key / unsigned{kRunKeys} * kRunStride + key % unsigned{kRunKeys} * head_size_ * 2;
  }

  /// Receives the team's queries, one to a warp, and applies the QK norm and RoPE. A block that `appends`
  /// also receives the step's keys and values, and writes them to the KV cache.
  __device__ __forceinline__ void receive_heads(bool appends) {
    const AttentionShape& shape = plan_.shape.attention;
    const int column = worker_.lane * kLaneValues, kv_head = plan_.team_count_per_kv_head.quotient(team_);
    const bool is_padding = column >= head_size_;
    const StageEntry& entry = worker_.entry();
#pragma unroll 1
    for (int i = worker_.warp; i < (plan_.team_heads + (appends ? 2 : 0)) * Tokens; i += kWorkerWarps) {
      const int token = i % Tokens, position = worker_.position + token;
      const int half = i / Tokens - plan_.team_heads;  // 0 for the key, 1 for the value
      const int row = half < 0 ? (team_ * plan_.team_heads + i / Tokens) * head_size_ << shape.gated
                               : shape.key_row() + (half * shape.kv_heads + kv_head) * head_size_;
      Floats<kLaneValues> weights{}, values;
      if (shape.norm.size && !is_padding)
        weights = load_floats<kLaneValues>(in_global(half < 0 ? entry.query_norm : entry.key_norm) + column);
      const int page = half < 0 ? 0 : page_of(plan_, position);
      const Rotation<kLaneValues> rotate(entry, position);
      const uint32_t* source =
          worker_.scratch(plan_.products[kAttentionIn].target + row + (is_padding ? 0 : column), token);
      poll([&] { return peek(values, source, worker_.tag); });
      if (is_padding) values = {};
      if (half < 1) values = rotate(shape.norm.size ? normalize_head(values, weights, shape.norm) : values);
      store_elements(
          reinterpret_cast<T*>(half < 0 ? shared_.queries[i] : shared_.newest[token][half]) + column, values);
      if (half < 0) continue;
      if (Tokens > 1 && half == 1) {
        const auto stored =
            load_elements<kLaneValues>(reinterpret_cast<T*>(shared_.newest[token][half]) + column);
        shared_.overflows[token] = __any_sync(kAllLanes, dot(stored, {}) != 0);
      }
      if (!is_padding)
        store_elements(reinterpret_cast<T*>(cache_row(plan_, entry, page, half, kv_head, position)) + column,
                       values);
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
    const int half = threadIdx.x / kChunks % 2, chunk = threadIdx.x % kChunks;
    if (chunk * kChunkColumns < head_size_) {
      if (token < Tokens && row >= 0 && row < kKeys) {
        uint4 words = reinterpret_cast<const uint4*>(shared_.newest[token][half])[chunk];
        if (Tokens > 1 && shared_.overflows[token]) words = {half ? 0 : ~0u};
        shared_at<uint4>((half ? values : keys) + row_offset(row) + chunk * 16) = words;
      }
#pragma unroll 1
      for (int key = first_row + Tokens + threadIdx.x / kChunks; key < kKeys; key += kWorkers / kChunks)
        shared_at<uint4>(values + row_offset(key) + chunk * 16) = {};
    }
    sync_workers();
  }

  /// Computes Q K^T for this warp's eight keys. Row g is query g. Rows past the team's queries hold garbage
  /// that is never published.
  __device__ __forceinline__ void score(uint32_t keys) {
    const int lane = worker_.lane;
    const uint32_t query_address = shared_address(&shared_.queries[lane % 8][lane / 8 * kChunkColumns]);
    const uint32_t key_address = keys + row_offset(lane % 8 * kRunKeys + worker_.warp);
    float sums[2][4] = {};
#pragma unroll
    for (int column = 0; column < HeadSize; column += 32) {
      uint32_t query[4], key[4];
      load_matrices(query, query_address + column * 2);
      // The queries' padding is zero, so any real (finite) part of the key will do there.
      load_matrices(key,
                    key_address + min(column + lane / 8 * kChunkColumns, head_size_ - kChunkColumns) * 2);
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
  __device__ __forceinline__ void accumulate(uint32_t values, int last_row, unsigned window) {
    float2 scores[kKeys / 8];
    float maximum = maximum_;
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const int age = last_row - (worker_.lane % 4 * 2 * kRunKeys + i);
      scores[i] = own_scores()[i * 4];
      // A later key has a negative age, which is huge when unsigned.
      if (unsigned(age) >= window) scores[i].x = -INFINITY;
      if (unsigned(age - kRunKeys) >= window) scores[i].y = -INFINITY;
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
        const int key = worker_.lane % 8 * kRunKeys + row / 8 + worker_.lane / 8;
        load_matrices_transposed(right,
                                 values + row_offset(key) + (worker_.warp * kWarpColumns + block * 8) * 2);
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
    const int column = head * head_size_ + worker_.warp * kWarpColumns + (worker_.lane & 2) * 2;
    uint32_t* target = worker_.scratch(
        plan_.partial_outputs + column * kMaxSplits + split_ * 4 + (worker_.lane & 1) * 2, query_token());
#pragma unroll
    for (int block = 0; block < kWarpColumns / 8; ++block) {
      if (worker_.warp * kWarpColumns + block * 8 < head_size_)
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
  const int team_, split_, head_size_;
  Floats<2> output_[kWarpColumns / 8] = {};
  /// The maximum starts finite, since all keys of the first tile may be masked.
  float maximum_ = -0x1p100f, sum_ = 0;
};

/// Merges the KV splits for four columns of a head, and applies any output gate. Each lane loads `Rounds`
/// splits.
template <int Rounds, int Tokens>
__device__ __forceinline__ void merge_columns(Worker<Tokens>& worker, int token, int column, int splits) {
  const DecodePlan& plan = worker.plan;
  const AttentionShape& shape = plan.shape.attention;
  const int head = plan.head_size.quotient(column);
  float gate = 1;
  if (shape.gated) {
    Floats<1> projected;
    const uint32_t* source =
        worker.scratch(plan.products[kAttentionIn].target + (head + 1) * shape.head_size + column, token);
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
  const int window = warp_uniform(worker.entry().window);
  const AttentionShares shares(plan, window, worker.position, worker.position + Tokens - 1);
#pragma unroll 1
  for (int share = blockIdx.x; share < shares.count; share += gridDim.x) {
    if (shape.head_size <= 64) {
      AttentionShare<T, 64, Tokens>(worker, share).run(shares, window);
    } else if (shape.head_size <= 128) {
      AttentionShare<T, 128, Tokens>(worker, share).run(shares, window);
    } else {
      AttentionShare<T, 256, Tokens>(worker, share).run(shares, window);
    }
  }
  if (kIsLean<Tokens>) sync_workers();
  worker.clock.lap(kAttentionLap);
#pragma unroll 1
  for (int task = worker.warp * gridDim.x + blockIdx.x; task < shape.width() / 4 * Tokens;
       task += kWorkerWarps * gridDim.x) {
    // Leave out any split whose keys all come after this token.
    const int token = task % Tokens,
              splits = AttentionShares(plan, window, 0, worker.position + token).splits;
    if (splits <= kWarpSize) {
      merge_columns<1>(worker, token, task / Tokens * 4, splits);
    } else {
      merge_columns<kMaxSplits / kWarpSize>(worker, token, task / Tokens * 4, splits);
    }
  }
  worker.clock.lap(kMergeLap);
}

}  // namespace nk::megakernel
