// Softmax down long, aligned columns, which reads and writes each element once.
//
// A strip of neighbouring columns is cut into slices of rows, and a block keeps one slice in shared memory.
// The blocks of a strip run together (a cooperative launch), and all-reduce their statistics through global
// memory: each merges a few of the columns, and publishes the totals. Three blocks share a multiprocessor, on
// different strips, so that two move data while one waits.
#include "exponential.cuh"
#include "launch/kernel.cuh"
#include "lines/runs.cuh"
#include "primitives/dynamic_shared.cuh"
#include "primitives/relaxed.cuh"
#include "statistics.h"

namespace nk::normalize {
namespace {

using Partial = Statistics<float>;
constexpr int kWarps = kColumnThreads / kWarpSize;

// The exchange starts as zeros, which no statistics are: a finite center contributes 1 to its spread.
__device__ __forceinline__ void publish(uint64_t* word, Partial partial) {
  store_relaxed(word, uint64_t{__float_as_uint(partial.spread)} << 32 | __float_as_uint(partial.center));
}

__device__ __forceinline__ Partial await(const uint64_t* word) {
  uint64_t bits;
  while ((bits = load_relaxed(word)) == 0) __nanosleep(64);
  return {__uint_as_float(bits), __uint_as_float(bits >> 32)};
}

/// Merges `count` statistics that lie `stride` apart.
__device__ __forceinline__ Partial merge(const Partial* partials, int count, int stride) {
  Partial total{kLowestCenter<float>, 0};
  for (int i = 0; i < count; ++i) total.center = fmaxf(total.center, partials[i * stride].center);
  for (int i = 0; i < count; ++i)
    total.spread += partials[i * stride].spread_around(total.center, 0, kSoftmax);
  return total;
}

/// Gives each of the first `columns` threads its column's total over the strip's slices. The whole block
/// calls this, and it overwrites `shared`.
__device__ __forceinline__ Partial all_reduce(const ColumnPass& pass, int64_t strip, int columns, Partial own,
                                              Partial* shared) {
  const int slices = pass.slices, slice = blockIdx.x % slices;
  uint64_t* const words = pass.exchange + strip * (slices + 1) * columns;
  uint64_t* const totals = words + slices * columns;
  if (threadIdx.x < columns) publish(words + slice * columns + threadIdx.x, own);
  __syncthreads();
  const int share = ceil_div(columns, slices), first = slice * share, count = min(share, columns - first);
  for (int i = threadIdx.x; i < count * slices; i += kColumnThreads)
    shared[i] = await(words + i % slices * columns + first + i / slices);
  __syncthreads();
  for (int i = threadIdx.x / kWarpSize; i < count; i += kWarps) {
    const Partial part =
        merge(shared + i * slices + lane_index(), ceil_div(slices - lane_index(), kWarpSize), kWarpSize);
    const float center = warp_max(part.center), spread = warp_sum(part.spread_around(center, 0, kSoftmax));
    if (lane_index() == 0) publish(totals + first + i, {center, spread});
  }
  return threadIdx.x < columns ? await(totals + threadIdx.x) : own;
}

/// A thread's vectors in one strip. It reads back only what it copied to shared memory, which needs no
/// barrier.
template <int Kind>
class Share {
 public:
  static constexpr int kCount = kWidth<Kind>;

  __device__ __forceinline__ Share(const ColumnPass& pass, int64_t strip) {
    const auto& [batch, length, steps] = pass.problem.lines;
    const int down = kColumnThreads / pass.across;
    const int64_t line = (strip * pass.across + threadIdx.x % pass.across) * kCount;
    const int row = blockIdx.x % pass.slices * pass.vectors_each * down + threadIdx.x / pass.across;
    size = line < batch.count ? min(ceil_div<int>(length - row, down), pass.vectors_each) : 0;
    const Offsets<3> start = batch.offsets(line);
    x_ = static_cast<const Stored<Kind>*>(pass.problem.x) + start.of[kInput] + row * steps.of[kInput];
    out_ = static_cast<Stored<Kind>*>(pass.problem.out) + start.of[kOutput] + row * steps.of[kOutput];
    x_step_ = down * steps.of[kInput], out_step_ = down * steps.of[kOutput];
    out_across_ = batch.strides[0].of[kOutput];
  }

  __device__ __forceinline__ void start_loading(int i) const {
    if (i < size) copy_async_16(shared_address(cached(i)), x_ + i * x_step_);
  }

  __device__ __forceinline__ Values<Kind> read(int i) const { return unpack<Kind>(*cached(i)); }

  __device__ __forceinline__ void write(int i, const Values<Kind>& values) const {
    Strip<Kind>(out_, i * out_step_, out_across_, 0, kCount).write(0, values);
  }

  int size;

 private:
  __device__ __forceinline__ static Packed<Kind>* cached(int i) {
    return reinterpret_cast<Packed<Kind>*>(dynamic_shared + kColumnStatisticsBytes) + i * kColumnThreads +
           threadIdx.x;
  }

  const Stored<Kind>* x_;
  Stored<Kind>* out_;
  int64_t x_step_, out_step_, out_across_;
};

/// Stores the statistics of this warp's rows, for each of the strip's columns.
template <int Kind>
__device__ __forceinline__ void measure(const Share<Kind>& share, int across, Partial* columns) {
  constexpr int kCount = kWidth<Kind>;
  const auto fold = [&](Values<Kind>& results, auto term, auto combine) {
#pragma unroll 4
    for (int i = 0; i < share.size; ++i) {
      const Values<Kind> values = share.read(i);
#pragma unroll
      for (int j = 0; j < kCount; ++j) results[j] = combine(results[j], term(values[j], j));
    }
#pragma unroll 1
    for (int step = across; step < kWarpSize; step *= 2) {
#pragma unroll
      for (float& result : results.values) result = combine(result, __shfl_xor_sync(kAllLanes, result, step));
    }
  };
  Values<Kind> centers, spreads{};
  for (float& center : centers.values) center = kLowestCenter<float>;
  fold(centers, [](float value, int) { return value; }, [](float a, float b) { return fmaxf(a, b); });
  fold(
      spreads, [&](float value, int j) { return exponential<Kind>(value - centers[j]); },
      [](float a, float b) { return a + b; });
  if (lane_index() >= across) return;
#pragma unroll
  for (int j = 0; j < kCount; ++j) columns[j * across + lane_index()] = {centers[j], spreads[j]};
}

template <int Kind>
__device__ __forceinline__ void normalize_strips(const ColumnPass& pass) {
  constexpr int kCount = kWidth<Kind>;
  Partial *const totals = reinterpret_cast<Partial*>(dynamic_shared), *const partials =
                                                                          totals + kMostStripColumns;
  const int columns = pass.across * kCount, groups = gridDim.x / pass.slices;
  int64_t strip = blockIdx.x / pass.slices;
  Share<Kind> share(pass, strip);
  follow_earlier_kernels();
  for (int i = 0; i < share.size; ++i) share.start_loading(i);

#pragma unroll 1
  for (; strip < pass.strips; strip += groups) {
    copy_async_commit();
    copy_async_wait<0>();
    measure(share, pass.across, partials + threadIdx.x / kWarpSize * columns);
    __syncthreads();
    Partial total = merge(partials + threadIdx.x, threadIdx.x < columns ? kWarps : 0, columns);
    if (pass.slices > 1) total = all_reduce(pass, strip, columns, total, partials);
    if (threadIdx.x < columns) totals[threadIdx.x] = {total.center, total.factor(pass.problem)};
    __syncthreads();

    Values<Kind> centers, factors;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const auto [center, factor] = totals[j * pass.across + threadIdx.x % pass.across];
      centers[j] = center, factors[j] = factor;
    }
    const Share<Kind> next(pass, strip + groups);
#pragma unroll 2
    for (int i = 0; i < share.size; ++i) {
      Values<Kind> values = share.read(i);
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        const float distance = values[j] - centers[j];
        values[j] = pass.problem.method == kSoftmax ? exponential<Kind>(distance) * factors[j]
                                                    : distance + factors[j];
      }
      share.write(i, values);
      next.start_loading(i);
    }
    share = next;
  }
}

}  // namespace

NK_KERNEL(softmax_columns, __launch_bounds__(kColumnThreads, kColumnBlocks), normalize_strips, 1)
NK_KERNEL(softmax_columns, __launch_bounds__(kColumnThreads, kColumnBlocks), normalize_strips, 2)
NK_KERNEL(softmax_columns, __launch_bounds__(kColumnThreads, kColumnBlocks), normalize_strips, 3)

}  // namespace nk::normalize
