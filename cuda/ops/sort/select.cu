// Top-k by filtering: find a limit that at least k items are known to meet, and sort only the items that meet
// it.
//
// For a small k, `select` does all of that while it reads a slice once, and tightens the limit as it goes.
// With k as large as the slice, it sorts a tile for the merge sort. For a large k of a long line, `survey`
// finds a close limit beforehand, `filter` reads the line again to collect what meets it, and `select` sorts
// that.
#include "block_sort.cuh"
#include "launch/kernel.cuh"

namespace nk::sort {
namespace {

/// A block's slice of a line, which it reads a tile at a time.
template <typename Word>
class Slice {
 public:
  static constexpr int kCount = kItemsPerThread<Word>;
  using Share = Item<Word>[kCount];

  __device__ __forceinline__ explicit Slice(const Selection& selection)
      : number(blockIdx.x / selection.slices),
        line(selection.problem.lines.batch.offsets(number)),
        selection_(selection) {}

  /// Where in a tile a thread's ith item is.
  __device__ __forceinline__ static int position(int i) { return i * blockDim.x + threadIdx.x; }

  /// Calls `use(share, is_last)` with this thread's share of each tile, up to position `length` of the line.
  /// The last tile is padded. The next tile's loads are under way meanwhile.
  template <typename Use>
  __device__ __forceinline__ void for_each_tile(int64_t length, Use use) const {
    const int tile = kCount * blockDim.x;
    const int64_t begin = (blockIdx.x - number * selection_.slices) * selection_.slice_length;
    const int64_t end = min(begin + selection_.slice_length, length);
    auto size_from = [&](int64_t start) { return static_cast<int>(min(end - start, int64_t{tile})); };
    Share next = {};
    start_loading(next, begin, size_from(begin));
#pragma unroll 1
    for (int64_t start = begin; start < end; start += tile) {
      Share share;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        share[i] = next[i];
        if (!selection_.source)
          share[i] = {static_cast<Word>(start) + position(i), selection_.problem.key_of(next[i].key)};
        if (position(i) >= size_from(start)) share[i] = Item<Word>::none();
      }
      const bool is_last = start + tile >= end;
      if (!is_last) start_loading(next, start + tile, size_from(start + tile));
      use(share, is_last);
    }
  }

  const uint32_t number;
  const Offsets<3> line;

 private:
  /// An element's bits arrive in the place of its key.
  __device__ __forceinline__ void start_loading(Share& share, int64_t start, int size) const {
    auto load = [&]<typename Element>(Element, const void* data, int64_t first, int64_t step) {
      const Element* next = static_cast<const Element*>(data) + first + threadIdx.x * step;
#pragma unroll
      for (int i = 0; i < kCount; ++i, next += blockDim.x * step) {
        if (position(i) >= size) continue;
        if constexpr (std::is_integral_v<Element>)
          share[i].key = *next;
        else
          share[i] = *next;
      }
    };
    const Problem& problem = selection_.problem;
    const int64_t step = problem.lines.steps.of[kInput], first = line.of[kInput] + start * step;
    if (selection_.source)
      load(Item<Word>{}, selection_.source, number * selection_.length + start, 1);
    else if (problem.bytes == 1)
      load(uint8_t{}, problem.x, first, step);
    else if (problem.bytes == 2)
      load(uint16_t{}, problem.x, first, step);
    else if (sizeof(Word) == 4 || problem.bytes == 4)
      load(uint32_t{}, problem.x, first, step);
    else
      load(Word{}, problem.x, first, step);
  }

  const Selection& selection_;
};

/// The limit that `last` just meets. An item meets a limit by coming before it, so padding meets none.
template <typename Word>
__device__ __forceinline__ Item<Word> limit_after(Item<Word> last) {
  return {last.index + 1, last.key};
}

/// Adds the items that meet the limit to a list. Their order there varies, but the list is sorted afterwards.
template <typename Word, int Count, typename List>
__device__ __forceinline__ void collect(const Item<Word> (&share)[Count], Item<Word> limit, List list,
                                        int* counter) {
  int own = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) own += share[i] < limit;
  if (own == 0) return;
  int at = atomicAdd(counter, own);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (share[i] < limit) list[at++] = share[i];
  }
}

/// An item that at least `wanted` of the threads' items do not come after. Each warp supplies its part of
/// them.
template <typename Word>
__device__ __forceinline__ Item<Word> bound_among_threads(Item<Word> own, int wanted, Item<Word>* shared) {
  const int warps = blockDim.x / kWarpSize;
  own = sort_in_warp(own);
  if (lane_index() == (wanted - 1) / warps) shared[threadIdx.x / kWarpSize] = own;
  __syncthreads();
  Item<Word> last = shared[0];
#pragma unroll 1
  for (int warp = 1; warp < warps; ++warp) last = last < shared[warp] ? shared[warp] : last;
  return last;
}

template <int WordBytes>
__device__ __forceinline__ void select(const Selection& selection) {
  using Word = WordOf<WordBytes>;
  extern __shared__ __align__(16) char shared[];
  const int tile = kItemsPerThread<Word> * blockDim.x, kept = selection.kept;
  const SharedItems<Word> found{reinterpret_cast<Item<Word>*>(shared)};
  Item<Word>* const bounds = found.items + 2 * tile;
  int* const counter = reinterpret_cast<int*>(bounds + blockDim.x / kWarpSize);
  const Slice<Word> slice(selection);
  if (threadIdx.x == 0) *counter = 0;
  follow_earlier_kernels();

  Item<Word> limit = Item<Word>::none();
  int count = 0;
  const auto* filters = static_cast<const Filter<Word>*>(selection.filters);
  slice.for_each_tile(filters ? filters[slice.number].count : selection.length,
                      [&](const auto& share, bool is_last) {
                        Item<Word> first = share[0];
#pragma unroll
                        for (int i = 1; i < kItemsPerThread<Word>; ++i)
                          first = share[i] < first ? share[i] : first;
                        const int interested = __syncthreads_count(first < limit);
                        if (interested == 0 && !is_last) return;
                        if (interested > kept + kept / 2) {
                          const Item<Word> bound = bound_among_threads(first, kept, bounds);
                          if (bound < limit) limit = limit_after(bound);
                        }
                        if (first < limit) collect(share, limit, found, counter);
                        __syncthreads();
                        count = *counter;
                        // There must be room for another whole tile.
                        if (!is_last && count <= min(max(2 * kept, 64), tile)) return;
                        sort_in_block(found, count);
                        count = min(count, kept);
                        if (count == kept && found[kept - 1] < limit) limit = limit_after(found[kept - 1]);
                        if (threadIdx.x == 0) *counter = count;
                      });

  Item<Word>* target = static_cast<Item<Word>*>(selection.target);
#pragma unroll 1
  for (int i = threadIdx.x; i < kept; i += blockDim.x) {
    if (target)
      target[int64_t{blockIdx.x} * kept + i] = i < count ? found[i] : Item<Word>::none();
    else
      selection.problem.write(slice.line, i, found[i].index);
  }
}

// Finds the first item at each position of a tile. The kth of those, over a whole line, is the line's limit.
template <int WordBytes>
__device__ __forceinline__ void survey(const Selection& selection) {
  using Word = WordOf<WordBytes>;
  constexpr int kCount = kItemsPerThread<Word>;
  __shared__ Item<Word> shared[kTile<Word>];
  const Slice<Word> slice(selection);
  follow_earlier_kernels();
  Item<Word> firsts[kCount];
#pragma unroll
  for (Item<Word>& first : firsts) first = Item<Word>::none();
  slice.for_each_tile(selection.length, [&](const auto& share, bool) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) firsts[i] = share[i] < firsts[i] ? share[i] : firsts[i];
  });
  const SharedItems<Word> sorted{shared};
  Item<Word>* target = static_cast<Item<Word>*>(selection.target);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (target)
      target[int64_t{blockIdx.x} * kTile<Word> + slice.position(i)] = firsts[i];
    else
      sorted[slice.position(i)] = firsts[i];
  }
  if (target) return;
  sort_in_block(sorted, kTile<Word>);
  if (threadIdx.x == 0)
    static_cast<Filter<Word>*>(selection.filters)[slice.number] = {limit_after(sorted[selection.kept - 1]),
                                                                   0};
}

// Each warp gathers what it finds in shared memory first, since atomics on a line's count are slow.
template <int WordBytes>
__device__ __forceinline__ void filter(const Selection& selection) {
  using Word = WordOf<WordBytes>;
  constexpr int kWarps = kMostThreads / kWarpSize, kWarpShare = kTile<Word> / kWarps;
  __shared__ Item<Word> lists[kWarps][2 * kWarpShare];
  __shared__ int counters[kWarps];
  Item<Word>* const found = lists[threadIdx.x / kWarpSize];
  int* const counter = counters + threadIdx.x / kWarpSize;
  const Slice<Word> slice(selection);
  if (lane_index() == 0) *counter = 0;
  follow_earlier_kernels();
  Filter<Word>& own = static_cast<Filter<Word>*>(selection.filters)[slice.number];
  const Item<Word> limit = own.limit;
  Item<Word>* list = static_cast<Item<Word>*>(selection.target) + slice.number * selection.room;
  slice.for_each_tile(selection.length, [&](const auto& share, bool is_last) {
    __syncwarp();
    collect(share, limit, found, counter);
    __syncwarp();
    const int count = *counter;
    if (count <= (is_last ? 0 : kWarpShare)) return;
    __syncwarp();
    unsigned long long start = 0;
    if (lane_index() == 0) *counter = 0, start = atomicAdd(&own.count, count);
    start = __shfl_sync(kAllLanes, start, 0);
    for (int i = lane_index(); i < count; i += kWarpSize) list[start + i] = found[i];
  });
}

}  // namespace

NK_KERNEL(select_items, __launch_bounds__(kMostThreads, 3), select, 4)
NK_KERNEL(select_items, __launch_bounds__(kMostThreads), select, 8)
NK_KERNEL(survey_items, __launch_bounds__(kMostThreads, 4), survey, 4)
NK_KERNEL(survey_items, __launch_bounds__(kMostThreads), survey, 8)
NK_KERNEL(filter_items, __launch_bounds__(kMostThreads), filter, 4)
NK_KERNEL(filter_items, __launch_bounds__(kMostThreads), filter, 8)

}  // namespace nk::sort
