// How the ragged decode kernel (ragged.cu) divides its work, and what it leaves for its merge kernel.
//
// A "unit" is 16 query rows of one sequence and KV head, and it takes one step for each run of its keys. The
// steps of all units make one list, which is cut into equal shares, one for each warp (stream-K). The lengths
// are in device memory, so each warp finds its own share.
#pragma once

#include "primitives/floats.cuh"
#include "tile.cuh"

namespace nk::attention {

/// One sequence's part of the list. `Early` reads bypass L1, since they may come before the data is final.
template <int Keys, bool Early>
struct SequenceWork {
  int q_batch, queries, keys, key_begin;
  /// A sequence that another kernel takes has no units. Steps start at multiples of `Keys`.
  int units, steps;

  SequenceWork() = default;
  __device__ __forceinline__ SequenceWork(const RaggedParams& launch, int sequence) {
    const Params& p = launch.params;
    const auto read = [](const int* address) { return Early ? __ldcg(address) : *address; };
    q_batch = sequence, queries = p.q_rows;
    keys = clamp(read(p.kv_lengths + sequence), 0, p.kv_rows);
    if (p.q_offsets) {
      q_batch = clamp(read(p.q_offsets + sequence), 0, p.q_rows);
      queries = clamp(read(p.q_offsets + sequence + 1), q_batch, p.q_rows) - q_batch;
    }
    key_begin = max(keys - queries - p.window_left, 0);
    const int rows = queries * p.packed_heads.value;
    units = rows <= launch.most_rows ? ceil_div(rows, kDecodeRows) * p.kv_heads : 0;
    steps = max(ceil_div(keys, Keys) - key_begin / Keys, 1);
  }

  __device__ __forceinline__ int size() const { return units * steps; }
};

/// A warp's place in its share. Before the first step that it takes of a unit, it stops `at_queries`.
template <int Keys, bool Early = false>
class ShareCursor {
 public:
  bool at_queries = true;

  /// The whole warp calls this. It searches runs of sequences first, and then the run that it found.
  __device__ __forceinline__ ShareCursor(const RaggedParams& launch, int worker) : launch_(launch) {
    const int batch = launch.params.batch, run = ceil_div(batch, kWarpSize);
    const auto size_of = [&](int sequence) { return sequence < batch ? Work(launch, sequence).size() : 0; };
    int size = 0;
#pragma unroll 4
    for (int i = 0; i < run; ++i) size += size_of(lane_index() * run + i);
    int through = warp_running_sum(size);
    const int total = __shfl_sync(kAllLanes, through, kWarpSize - 1);
    share_ = max(launch.workers.quotient(total + launch.workers.value - 1), kLeastShare);
    position_ = worker * share_;
    end_ = min(position_ + share_, total);
    if (done()) return;

    int offset = position_;
    const auto enter = [&] {
      const int lane = min(__popc(__ballot_sync(kAllLanes, through <= offset)), kWarpSize - 1);
      offset -= __shfl_sync(kAllLanes, through - size, lane);
      return lane;
    };
    sequence_ = enter() * run;
    if (run > 1) {
      size = lane_index() < run ? size_of(sequence_ + lane_index()) : 0;
      through = warp_running_sum(size);
      sequence_ += enter();
    }
    if (Early) sequence_ = min(sequence_, batch - 1);
    work_ = Work(launch, sequence_);
    unit_ = offset / work_.steps;
    step_ = offset - unit_ * work_.steps;
  }

  __device__ __forceinline__ bool done() const { return position_ >= end_; }
  __device__ __forceinline__ bool starts_unit() const { return step_ == 0; }
  __device__ __forceinline__ bool ends_unit() const { return step_ + 1 == work_.steps; }
  __device__ __forceinline__ bool ends_share() const { return position_ + 1 == end_; }
  __device__ __forceinline__ int first_key() const { return (work_.key_begin / Keys + step_) * Keys; }

  /// The first and the last worker that have steps of this unit.
  __device__ __forceinline__ int2 workers() const {
    return {(position_ - step_) / share_, (position_ - step_ + work_.steps - 1) / share_};
  }

  /// Unlike the other kernels' tiles, these are counted from the sequence's first row.
  __device__ __forceinline__ Tile tile() const {
    const Params& p = launch_.params;
    const int kv_head = p.head_sets.remainder(unit_), diagonal = work_.keys - work_.queries;
    return {.first_row = p.head_sets.quotient(unit_) * kDecodeRows,
            .row_count = work_.queries * p.packed_heads.value,
            .diagonal = diagonal,
            .split = kWhole,
            .sequence = sequence_,
            .first_head = kv_head * p.packed_heads.value,
            .q_batch = work_.q_batch,
            .kv_batch = sequence_,
            .kv_head = kv_head,
            .key_begin = work_.key_begin,
            .key_end = work_.keys,
            .common_begin = work_.keys - 1 - p.window_left,
            .common_end = diagonal + 1};
  }

  __device__ __forceinline__ void advance() {
    if (at_queries) {
      at_queries = false;
      return;
    }
    ++position_;
    if (++step_ < work_.steps || done()) return;
    step_ = 0;
    at_queries = true;
    if (++unit_ < work_.units) return;
    unit_ = 0;
    while (sequence_ + 1 < launch_.params.batch) {
      work_ = Work(launch_, ++sequence_);
      if (work_.units > 0) break;
    }
  }

 private:
  using Work = SequenceWork<Keys, Early>;

  const RaggedParams& launch_;
  Work work_;
  int share_, position_, end_;
  int sequence_, unit_, step_;
};

/// The index of a worker's part of a unit that several share. Only the first and the last unit of a share can
/// be such, so each worker has two parts: one for a unit that it continues, and one for a unit that it
/// starts.
__device__ __forceinline__ int part_index(int worker, int first_worker) {
  return 2 * worker + (worker == first_worker);
}

}  // namespace nk::attention
