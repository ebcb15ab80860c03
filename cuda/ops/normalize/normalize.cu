// Softmax and norms that read and write each element once.
//
// A team copies its slice of a line into shared memory, goes over it there for the center and for the spread
// (see statistics.h), and a third time to write the result. Each thread reads back only what it copied, so
// the copy needs no barrier. Positions count from the aligned address before the line's start, so that the
// lines of a matrix with an odd width are moved as vectors too.
#include "exponential.cuh"
#include "lines/runs.cuh"
#include "lines/team.cuh"
#include "primitives/shared_memory.cuh"
#include "statistics.h"

namespace nk::normalize {
namespace {

// A block may write to another's shared memory only once that one has started. So each announces its start,
// and waits for the others' announcements when it has something to send.
__device__ __forceinline__ void announce_start() {
#if NK_HOPPER
  asm volatile("barrier.cluster.arrive.relaxed;");
#endif
}

/// Calls `write(in_block)`, where `in_block(pointer, rank)` gives a pointer to the same place in the shared
/// memory of another block of the cluster. Returns when all blocks' writes have arrived.
template <typename Write>
__device__ __forceinline__ void exchange_in_cluster(Write write) {
#if NK_HOPPER
  asm volatile("barrier.cluster.wait;" ::: "memory");
  write([](auto* pointer, int rank) {
    return static_cast<decltype(pointer)>(__cluster_map_shared_rank(pointer, rank));
  });
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#endif
}

template <int Kind, bool Softmax>
class Slice {
  using Number = Computed<Kind>;
  static constexpr int kCount = kWidth<Kind>;

 public:
  __device__ __forceinline__ Slice(const Pass& pass, char* shared)
      : pass_(pass),
        problem_(pass.problem),
        member_(pass.teams),
        exchange_(reinterpret_cast<Number*>(shared)),
        cache_(reinterpret_cast<Packed<Kind>*>(shared + pass.exchange_bytes) + threadIdx.x),
        line_(problem_.lines.batch.offsets(member_.line)) {
    const uintptr_t element =
        reinterpret_cast<uintptr_t>(problem_.x) / sizeof(Stored<Kind>) + line_.of[kInput];
    shift_ = problem_.lines.steps.of[kInput] == 1 ? element % kCount : 0;
    begin_ = member_.slice == 0 ? shift_ : 0;
    end_ = member_.has_line() ? begin_ + size_of(member_.slice) : 0;
  }

  __device__ __forceinline__ void run() const {
    const Phase phase = pass_.phase;
    if (phase == kWhole && pass_.slices > 1) announce_start();
    Statistics<Number> statistics{};
    if (phase != kMerge) fill_cache();
    if (phase <= kMeasure) statistics = measure();
    if (pass_.slices > 1) {
      const bool leads = member_.has_line() && member_.lane == 0;
      Statistics<Number>* slices = phase == kWhole ? share_in_cluster(statistics)
                                                   : static_cast<Statistics<Number>*>(pass_.statistics) +
                                                         member_.line * (pass_.slices + 1);
      if (phase == kMeasure && leads) slices[member_.slice] = statistics;
      if (phase == kMeasure) return;
      if (phase != kApply) statistics = merge(slices);
      if (phase == kMerge && leads) slices[pass_.slices] = statistics;
      if (phase == kMerge) return;
      if (phase == kApply && member_.has_line()) statistics = slices[pass_.slices];
    }
    apply(statistics);
  }

 private:
  /// How many of the line's elements are in a slice. The last slice may have none.
  __device__ __forceinline__ int size_of(int slice) const {
    const int64_t length = pass_.teams.slice_length, rest = problem_.lines.length + shift_ - slice * length;
    return static_cast<int>(max(min(rest, length), int64_t{0})) - (slice == 0 ? shift_ : 0);
  }

  template <int Other = Kind>
  __device__ __forceinline__ Strip<Other, kCount> strip_of(const void* data, int64_t offset,
                                                           int64_t step) const {
    return {data, offset + (member_.slice_start() - shift_) * step, step, begin_, end_};
  }

  /// Calls `use(position, cached)` for each of this thread's vectors.
  template <typename Use>
  __device__ __forceinline__ void for_each_vector(Use use) const {
    Packed<Kind>* cached = cache_;
    const int stride = pass_.teams.lanes() * kCount;
#pragma unroll 1
    for (int at = member_.lane * kCount; at < end_; at += stride, cached += blockDim.x) use(at, *cached);
  }

  __device__ __forceinline__ void fill_cache() const {
    const Strip<Kind> x = strip_of(problem_.x, line_.of[kInput], problem_.lines.steps.of[kInput]);
    for_each_vector([&](int at, Packed<Kind>& cached) {
      if (x.is_vector(at))
        copy_async_16(shared_address(&cached), x.origin + at);
      else
        cached = x.load(at, Softmax ? -INFINITY : 0);
    });
    copy_async_commit();
    copy_async_wait<0>();
  }

  __device__ __forceinline__ Number team_max(Number value) const {
    return member_.reduce(value, exchange_, [](Number a, Number b) { return fmax(a, b); });
  }

  __device__ __forceinline__ Statistics<Number> measure() const {
    Number center = Softmax ? kLowestCenter<Number> : 0;
    if (Softmax || problem_.method == kLayerNorm) {
      for_each_vector([&](int, Packed<Kind> cached) {
        const Values<Kind> values = unpack<Kind>(cached);
#pragma unroll
        for (int i = 0; i < kCount; ++i) center = Softmax ? fmax(center, values[i]) : center + values[i];
      });
      center = Softmax ? team_max(center) : member_.sum(center, exchange_) / max(end_ - begin_, 1);
    }
    Number spread = 0;
    for_each_vector([&](int at, Packed<Kind> cached) {
      Values<Kind> values = unpack<Kind>(cached);
      if (!Softmax && (at < begin_ || at + kCount > end_)) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = at + i >= begin_ && at + i < end_ ? values[i] : center;
      }
      if (!Softmax && problem_.method == kL1Norm) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) spread += fabs(values[i]);
        return;
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Number distance = values[i] - center;
        spread += Softmax ? exponential<Kind>(distance) : distance * distance;
      }
    });
    return {center, member_.sum(spread, exchange_)};
  }

  /// Gives the statistics of all the line's slices. They lie just before the cache.
  __device__ __forceinline__ Statistics<Number>* share_in_cluster(Statistics<Number> own) const {
    const int team = threadIdx.x & (pass_.teams.interleave() - 1);
    auto* slices = reinterpret_cast<Statistics<Number>*>(cache_ - threadIdx.x) - (team + 1) * pass_.slices;
    exchange_in_cluster([&](auto in_block) {
#pragma unroll 1
      for (int rank = member_.lane; rank < pass_.slices; rank += pass_.teams.lanes())
        *in_block(slices + member_.slice, rank) = own;
    });
    return slices;
  }

  __device__ __forceinline__ Statistics<Number> merge(const Statistics<Number>* slices) const {
    const int count = member_.has_line() ? pass_.slices : 0, lanes = pass_.teams.lanes();
    Number center = Softmax ? kLowestCenter<Number> : 0;
    if (Softmax || problem_.method == kLayerNorm) {
#pragma unroll 1
      for (int i = member_.lane; i < count; i += lanes)
        center = Softmax ? fmax(center, slices[i].center) : center + slices[i].center * size_of(i);
      center = Softmax ? team_max(center) : member_.sum(center, exchange_) / problem_.lines.length;
    }
    Number spread = 0;
#pragma unroll 1
    for (int i = member_.lane; i < count; i += lanes)
      spread += slices[i].spread_around(center, size_of(i), Softmax ? kSoftmax : kLayerNorm);
    return {center, member_.sum(spread, exchange_)};
  }

  __device__ __forceinline__ void apply(Statistics<Number> statistics) const {
    __builtin_assume(is_softmax(problem_.method) == Softmax);
    const Number factor = statistics.factor(problem_);
    const auto write = [&]<int Other>(int at, const Values<Kind>& values) {
      strip_of<Other>(problem_.out, line_.of[kOutput], problem_.lines.steps.of[kOutput]).write(at, values);
    };
    const auto read = [&](const void* vector, int at) {
      return with_kind<Kind>(problem_.weight_dtype,
                             [&]<int Other>() { return strip_of<Other>(vector, 0, 1).read(at); });
    };
    for_each_vector([&](int at, Packed<Kind> cached) {
      Values<Kind> values = unpack<Kind>(cached);
      auto update = [&](auto next) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = next(i);
      };
      update([&](int i) { return values[i] - statistics.center; });
      if constexpr (Softmax) {
        if (problem_.method == kSoftmax)
          update([&](int i) { return exponential<Kind>(values[i]) * factor; });
        else
          update([&](int i) { return values[i] + factor; });
        write.template operator()<Kind>(at, values);
      } else {
        update([&](int i) { return values[i] * factor; });
        if (problem_.weight)
          update([&, scale = read(problem_.weight, at)](int i) { return values[i] * scale[i]; });
        if (problem_.bias)
          update([&, offset = read(problem_.bias, at)](int i) { return values[i] + offset[i]; });
        with_kind<Kind>(problem_.out_dtype,
                        [&]<int Other>() { write.template operator()<Other>(at, values); });
      }
    });
  }

  const Pass& pass_;
  const Problem& problem_;
  const Member member_;
  Number* const exchange_;
  Packed<Kind>* const cache_;
  const Offsets<3> line_;
  /// The position of the line's first element.
  int shift_;
  /// The positions of the slice that hold elements.
  int begin_, end_;
};

template <int Kind, bool Softmax>
__device__ __forceinline__ void normalize_slice(const Pass& pass) {
  extern __shared__ __align__(16) char shared[];
  const Slice<Kind, Softmax> slice(pass, shared);
  follow_earlier_kernels();
  slice.run();
}

}  // namespace

#define NK_NORMALIZE_KERNELS(kind)                                                                      \
  NK_ENTRY(softmax, nk_softmax_##kind, __launch_bounds__(kMostThreads, 2), normalize_slice<kind, true>) \
  NK_ENTRY(norm, nk_norm_##kind, __launch_bounds__(kMostThreads, 2), normalize_slice<kind, false>)

NK_NORMALIZE_KERNELS(1)
NK_NORMALIZE_KERNELS(2)
NK_NORMALIZE_KERNELS(3)
NK_NORMALIZE_KERNELS(4)

}  // namespace nk::normalize
