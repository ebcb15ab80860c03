// One pass of a merge sort. A block writes one tile of the result. It finds by search which items of the two
// runs belong there (the "merge path"), loads them into shared memory, and its threads do the same again
// there.
#include "block_sort.cuh"
#include "launch/kernel.cuh"

namespace nk::sort {
namespace {

/// Two sorted runs, one after the other in `items`.
template <typename Items, typename Index>
struct Runs {
  /// Whether the first run's ith item is among the first `rank` of the result.
  __device__ __forceinline__ bool includes(Index i, Index rank) const {
    return !(items[a_size + rank - 1 - i] < items[i]);
  }

  /// How many of the result's first `rank` items come from the first run. `Lanes` lanes search together.
  template <int Lanes>
  __device__ __forceinline__ Index split(Index rank) const {
    Index low = max(rank - b_size, Index{0}), high = min(rank, a_size);
    while (low < high) {
      if constexpr (Lanes == 1) {
        const Index middle = (low + high) / 2;
        if (includes(middle, rank))
          low = middle + 1;
        else
          high = middle;
      } else {
        const Index step = ceil_div<Index>(high - low, Lanes), probe = low + lane_index() * step;
        const int included = __popc(__ballot_sync(kAllLanes, probe < high && includes(probe, rank)));
        high = min(high, low + included * step);
        if (included > 0) low += (included - 1) * step + 1;
      }
    }
    return low;
  }

  Items items;
  Index a_size, b_size;
};

template <typename Word>
__device__ __forceinline__ void merge_in_place(const Runs<SharedItems<Word>, int>& runs) {
  constexpr int kCount = kItemsPerThread<Word>;
  auto item_at = [&](int at, int end) { return at < end ? runs.items[at] : Item<Word>::none(); };
  const int rank = threadIdx.x * kCount;
  int a = runs.template split<1>(rank), b = runs.a_size + rank - a;
  Item<Word> merged[kCount], from_a = item_at(a, runs.a_size), from_b = item_at(b, kTile<Word>);
#pragma unroll
  for (Item<Word>& item : merged) {
    const bool takes_b = from_b < from_a;
    item = takes_b ? from_b : from_a;
    if (takes_b)
      from_b = item_at(++b, kTile<Word>);
    else
      from_a = item_at(++a, runs.a_size);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) runs.items[rank + i] = merged[i];
  __syncthreads();
}

template <int WordBytes>
__device__ __forceinline__ void merge_tile(const Merge& merge) {
  using Word = WordOf<WordBytes>;
  constexpr int kSize = kTile<Word>;
  __shared__ Item<Word> shared[kSize];
  __shared__ int64_t splits[2];
  follow_earlier_kernels();
  const Problem& problem = merge.problem;
  const uint32_t number = blockIdx.x / merge.tiles;
  const int64_t first = int64_t{blockIdx.x} * kSize,
                place = int64_t{blockIdx.x - number * merge.tiles} * kSize;
  if (!merge.target && place >= problem.wanted) return;
  const int64_t rank = place & (2 * merge.run - 1), rest = int64_t{merge.tiles} * kSize - (place - rank);
  const int64_t a_size = min(rest, merge.run);
  const Runs<const Item<Word>*, int64_t> runs{static_cast<const Item<Word>*>(merge.source) + (first - rank),
                                              a_size, min(rest - a_size, merge.run)};
  if (const int warp = threadIdx.x / kWarpSize; warp < 2) {
    const int64_t split = runs.template split<kWarpSize>(rank + warp * kSize);
    if (lane_index() == 0) splits[warp] = split;
  }
  __syncthreads();

  const SharedItems<Word> tile{shared};
  const int from_a = splits[1] - splits[0];
  const Item<Word>*a = runs.items + splits[0], *b = runs.items + a_size + (rank - splits[0]);
  auto for_each_position = [](auto use) {
#pragma unroll
    for (int i = 0; i < kItemsPerThread<Word>; ++i) use(i * kMostThreads + threadIdx.x);
  };
  for_each_position([&](int i) { tile[i] = *(i < from_a ? a + i : b + (i - from_a)); });
  __syncthreads();
  merge_in_place<Word>({tile, from_a, kSize - from_a});
  if (merge.target)
    return for_each_position([&](int i) { static_cast<Item<Word>*>(merge.target)[first + i] = tile[i]; });
  const Offsets<3> line = problem.lines.batch.offsets(number);
  for_each_position([&](int i) {
    if (place + i < problem.wanted) problem.write(line, place + i, tile[i].index);
  });
}

}  // namespace

NK_KERNEL(merge_items, __launch_bounds__(kMostThreads), merge_tile, 4)
NK_KERNEL(merge_items, __launch_bounds__(kMostThreads), merge_tile, 8)

}  // namespace nk::sort
