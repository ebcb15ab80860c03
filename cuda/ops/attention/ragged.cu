// Causal decode attention for a batch whose lengths differ, bound by memory bandwidth. Every warp works alone
// through an equal share of the batch's keys (see ragged.cuh), so a long sequence is spread over as many
// warps as it needs. A warp's ring of buffers runs on from one unit to the next, with the queries passing
// through it ahead of their keys, so short sequences leave no gaps in the stream either. A second kernel
// merges the results of the units that several warps shared.
#include "int8_rows.cuh"
#include "ragged.cuh"

namespace nk::attention {
namespace {

/// `Bits` is the width of the cache's elements.
template <typename T, int Size, int Bits>
class RaggedWorker {
 public:
  __device__ __forceinline__ explicit RaggedWorker(const RaggedParams& launch)
      : launch_(launch),
        p_(launch.params),
        // A small batch has work only for the first workers, so neighbours go to different blocks.
        worker_(warp_index() * gridDim.x + blockIdx.x),
        ring_(shared_base() + warp_index() * kShape.ring_bytes()) {}

  __device__ __forceinline__ void run() {
    let_next_kernel_start();
    if (kArchitecture.has_dependent_launch()) prefetch_first_steps();
    wait_for_earlier_kernels();
    Cursor reader(launch_, worker_), loader = reader;
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) start_copies(loader, stage);
    if (lane_index() == 0) launch_.parts[2 * worker_].workers = launch_.parts[2 * worker_ + 1].workers = 0;

    int stage = 0;
    const auto await_stage = [&] {
      copy_async_wait<kStages - 1>();
      __syncwarp();
      return ring_ + stage * kShape.stage_bytes();
    };
    const auto refill_stage = [&] {
      __syncwarp();
      start_copies(loader, stage);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    };
#pragma unroll 1
    for (; !reader.done(); reader.advance()) {
      const uint32_t buffer = await_stage();
      if (reader.at_queries) {
        open_unit(reader, buffer);
        refill_stage();
        continue;
      }
      if constexpr (kShape.int8_rows) {
        const uint32_t expanded = expand_step(reader, buffer);
        refill_stage();
        take_step(reader, expanded);
      } else {
        take_step(reader, buffer);
        refill_stage();
      }
      if (reader.ends_unit() && has_first_step_) {
        store_rows<T>(p_, reader.tile(), 0, close_rows(p_, reader.tile(), 0, softmax_.totals), output_[0]);
      } else if (reader.ends_unit() || reader.ends_share()) {
        store_part(reader);
      }
    }
  }

 private:
  static constexpr DecodeShape kShape = decode_shape(kArchitecture, Size, Bits == 8);
  static constexpr int kKeys = kShape.step_keys, kStages = kShape.stages, kKeyBytes = kKeys * Size * 2;
  using Cursor = ShareCursor<kKeys>;

  /// Brings the first keys and values into L2 while the previous kernel is still running (PDL). That one
  /// could still be writing the lengths or the page table, which would only waste the hint.
  __device__ __forceinline__ void prefetch_first_steps() const {
    const int row_bytes = kShape.int8_rows ? int8_row_bytes(p_.head_size) : p_.head_size * 2;
    if (p_.k.row_stride * 2 != row_bytes || p_.v.row_stride * 2 != row_bytes || !p_.pages.data) return;
    ShareCursor<kKeys, true> cursor(launch_, worker_);
#pragma unroll 1
    for (int i = 0; i < kPrefetchedSteps && !cursor.done(); ++i, cursor.advance()) {
      cursor.at_queries = false;
      const Tile tile = cursor.tile();
      const int key = cursor.first_key();
      if (unsigned(key) >= tile.key_end) continue;
      const int page = __ldcg(p_.pages.data + tile.sequence * p_.pages.stride + p_.page_size.quotient(key));
      if (lane_index() < 2 && unsigned(page) < p_.pages.page_count) {
        prefetch_l2(row_pointer(lane_index() ? p_.v : p_.k, page, p_.page_size.remainder(key), tile.kv_head),
                    kKeys * row_bytes);
      }
    }
  }

  __device__ __forceinline__ void start_copies(Cursor& loader, int stage) const {
    if (!loader.done()) {
      const uint32_t buffer = ring_ + stage * kShape.stage_bytes();
      if (loader.at_queries) {
        copy_queries<kDecodeRows, Size, kWarpSize>(p_, loader.tile(), buffer);
      } else if constexpr (kShape.int8_rows) {
        copy_int8_step(loader.tile(), loader.first_key(), buffer);
      } else {
        copy_step(loader.tile(), loader.first_key(), buffer);
      }
      loader.advance();
    }
    copy_async_commit();
  }

  /// A step lies in one page. Its rows outside the unit's keys are filled with zeros.
  __device__ __forceinline__ void copy_step(const Tile& tile, int first_key, uint32_t buffer) const {
    constexpr int kRowsPerPass = kWarpSize / kThreadsPerRow;
    const KeyPlace place = place_key(p_, tile, first_key, first_key < tile.key_end);
    const int first = lane_index() / kThreadsPerRow;
    const unsigned seen = place.valid ? tile.key_end - tile.key_begin : 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Operand& operand = half ? p_.v : p_.k;
      const uint16_t* source = row_pointer(operand, place.batch, place.row + first, tile.kv_head);
#pragma unroll
      for (int row = 0; row < kKeys; row += kRowsPerPass, source += kRowsPerPass * operand.row_stride) {
        copy_row<kKeys, Size>(p_, buffer + half * kKeyBytes, first + row, source,
                              first_key + first + row - tile.key_begin < seen);
      }
    }
  }

  /// A step's 8-bit rows are one run of bytes, which is copied whole.
  __device__ __forceinline__ void copy_int8_step(const Tile& tile, int first_key, uint32_t buffer) const {
    constexpr int kHalfBytes = kShape.stage_bytes() / 2;
    const KeyPlace place = place_key(p_, tile, first_key, first_key < tile.key_end);
    const int first = lane_index() * 16, bytes = kKeys * int8_row_bytes(p_.head_size);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint16_t* source =
          row_pointer(half ? p_.v : p_.k, place.batch, place.row, tile.kv_head) + first / 2;
#pragma unroll
      for (int offset = 0; offset < kHalfBytes; offset += kWarpSize * 16) {
        if (first + offset < bytes)
          copy_async_16(buffer + half * kHalfBytes + first + offset, source + offset / 2, place.valid);
      }
    }
  }

  /// Gives the address of the step's 16-bit tiles. Rows outside the unit's keys become zeros.
  __device__ __forceinline__ uint32_t expand_step(const Cursor& reader, uint32_t buffer) const {
    const uint32_t expanded = ring_ + kStages * kShape.stage_bytes();
    const Tile tile = reader.tile();
    const unsigned first = reader.first_key() - tile.key_begin, seen = tile.key_end - tile.key_begin;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      expand_rows<T, kKeys, Size, kWarpSize>(p_, buffer + half * kShape.stage_bytes() / 2,
                                             expanded + half * kKeyBytes,
                                             [&](int row) { return first + row < seen; });
    }
    return expanded;
  }

  __device__ __forceinline__ void open_unit(const Cursor& reader, uint32_t buffer) {
    const uint32_t first = buffer + swizzled_offset<kDecodeRows>(lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = 0; step < Size / 16; ++step)
      load_matrices(queries_[step], advance<kDecodeRows>(first, step, 0));
    softmax_ = Softmax(p_, reader.tile(), 0);
    has_first_step_ = reader.starts_unit();
#pragma unroll
    for (float& sum : output_[0]) sum = 0;
  }

  __device__ __forceinline__ void take_step(const Cursor& reader, uint32_t buffer) {
    float scores[1][kKeys / 2];
    uint32_t weights[1][kKeys / 4];
    multiply_scores<T, Size, kDecodeRows>(scores, 0, 0, buffer, queries_);
    const Tile tile = reader.tile();
    if (softmax_.prepare(p_, make_step(tile, reader.first_key(), kKeys, tile.key_begin), scores[0]))
      softmax_.rescale(output_[0]);
    softmax_.exponentiate(scores[0]);
    softmax_.template pack<T>(weights[0], scores[0]);
    multiply_values<T>(output_, weights, buffer + kKeyBytes);
  }

  __device__ __forceinline__ void store_part(const Cursor& reader) const {
    const Tile tile = reader.tile();
    const int2 workers = reader.workers();
    const int index = part_index(worker_, workers.x),
              rows = min(tile.row_count - tile.first_row, kDecodeRows);
    RaggedPart& part = launch_.parts[index];
    if (lane_index() == 0) {
      static_cast<RaggedUnit&>(part) = {workers.y - workers.x + 1, workers.x,   rows, tile.first_row,
                                        tile.first_head,           tile.q_batch};
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_index() / 4 + 8 * half;
      const float sum = warp_sum<4>(softmax_.totals.sum[half]);
      if (row >= rows) continue;
      part.totals[row] = {softmax_.totals.reference[half], sum};
      float* to = launch_.part_outputs + (index * kDecodeRows + row) * Size + lane_index() % 4 * 2;
#pragma unroll
      for (int block = 0; block < Size / 8; ++block) {
        *reinterpret_cast<float2*>(to + 8 * block) = {output_[0][4 * block + 2 * half],
                                                      output_[0][4 * block + 2 * half + 1]};
      }
    }
  }

  const RaggedParams& launch_;
  const Params& p_;
  const int worker_;
  const uint32_t ring_;
  Softmax softmax_;
  bool has_first_step_;
  uint32_t queries_[Size / 16][4];
  float output_[1][Size / 2];
};

template <typename T, int Size, int Bits>
__device__ __forceinline__ void attend(const RaggedParams& launch) {
  RaggedWorker<T, Size, Bits>(launch).run();
}

/// A warp for each part and 64 columns of the head. A unit's outputs are divided among the warps of its
/// parts, so each has about as much to read. A few neighbouring lanes share four columns of a row, and divide
/// the parts among them.
__device__ __forceinline__ void merge(const RaggedParams& launch) {
  const Params& p = launch.params;
  follow_earlier_kernels();
  const int own = blockIdx.x * (kMergeThreads / kWarpSize) + warp_index();
  const RaggedUnit unit = launch.parts[own];
  if (unit.workers == 0) return;
  const Tile tile{.first_head = unit.first_head, .q_batch = unit.q_batch};
  const int size = padded_head_size(p.head_size), quad_bits = __ffs(size / 4) - 1;
  const int lane_bits = min(32 - __clz((unit.workers - 1) / kSplitsPerLane), 5), lanes = 1 << lane_bits;
  const int warp_quads = kWarpSize >> lane_bits, part_lane = lane_index() & (lanes - 1);
#pragma unroll 1
  for (int first = ((own / 2 - unit.first_worker) * gridDim.y + blockIdx.y) * warp_quads;
       first < unit.rows << quad_bits; first += unit.workers * gridDim.y * warp_quads) {
    const int quad = first + (lane_index() >> lane_bits);
    const int row = min(quad >> quad_bits, unit.rows - 1), column = quad * 4 & (size - 1);
    SoftmaxPart merged{-INFINITY};
#pragma unroll 1
    for (int next = part_lane; next < unit.workers; next += lanes * kSplitsPerLane) {
      SoftmaxPart parts[kSplitsPerLane + 1];
      parts[kSplitsPerLane] = merged;
#pragma unroll
      for (int i = 0; i < kSplitsPerLane; ++i) {
        parts[i] = {-INFINITY};
        if (next + i * lanes >= unit.workers) continue;
        const int index = part_index(unit.first_worker + next + i * lanes, unit.first_worker);
        const Floats<2> totals = launch.parts[index].totals[row];
        parts[i] = {totals[0], totals[1],
                    load_floats<4>(launch.part_outputs + (index * kDecodeRows + row) * size + column)};
      }
      merged = merge_parts(parts);
    }
    merged = merge_parts({merged}, lanes);
    if (part_lane == 0 && quad >> quad_bits == row && column < p.head_size)
      store_part(p, merged, place_row(p, tile, unit.first_row + row), column, kWhole);
  }
}

template <int Size>
constexpr int kThreads = decode_shape(kArchitecture, Size).warps * kWarpSize;

}  // namespace

NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<64>, 1), attend, 64, 16)
NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<128>, 1), attend, 128, 16)
NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<256>, 1), attend, 256, 16)
NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<64>, 1), attend, 64, 8)
NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<128>, 1), attend, 128, 8)
NK_16_BIT_KERNELS(ragged_attention, __launch_bounds__(kThreads<256>, 1), attend, 256, 8)
NK_KERNEL(merge_ragged_parts, __launch_bounds__(kMergeThreads), merge)

}  // namespace nk::attention
