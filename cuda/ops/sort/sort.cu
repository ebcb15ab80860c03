// Top-k by filtering, and merge sort.
//
// `select` reads a slice once, a tile at a time. It keeps a limit that at least k items are known to meet,
// and collects in shared memory only the items that meet it: after the first tile, very few. When those pile
// up, it sorts them, keeps k and tightens the limit. With k as large as the slice, that sorts a tile, and
// `merge` then joins the tiles.
#include "items.h"
#include "launch/kernel.cuh"

namespace nk::sort {
namespace {

template <int Bytes>
using WordOf = std::conditional_t<Bytes == 4, uint32_t, uint64_t>;

/// The whole block sorts `count` items in shared memory, with a bitonic network. There must be room to pad
/// them to a power of two. The caller needs no barrier before or after.
template <typename Word>
__device__ __forceinline__ void sort_in_block(Item<Word>* items, int count) {
  const int padded = count <= 1 ? 1 : 1 << (32 - __clz(count - 1));
#pragma unroll 1
  for (int i = count + threadIdx.x; i < padded; i += blockDim.x) items[i] = Item<Word>::none();
  __syncthreads();
#pragma unroll 1
  for (int size = 2; size <= padded; size *= 2) {
#pragma unroll 1
    for (int gap = size / 2; gap > 0; gap /= 2) {
#pragma unroll 1
      for (int pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Item<Word> a = items[low], b = items[low + gap];
        if ((b < a) == ((low & size) == 0)) {
          items[low] = b;
          items[low + gap] = a;
        }
      }
      __syncthreads();
    }
  }
}

/// This thread's share of a tile, of which `size` elements exist from `start` on.
template <typename Word>
struct Share {
  static constexpr int kCount = kItemsPerThread<Word>;

  __device__ __forceinline__ static int position(int i) { return i * blockDim.x + threadIdx.x; }

  /// Only starts the loads, so that the block can work on the previous tile while they arrive.
  template <typename Element>
  __device__ __forceinline__ void load(const void* x, int64_t first, int64_t step, int size) {
    const Element* next = static_cast<const Element*>(x) + first + threadIdx.x * step;
#pragma unroll
    for (int i = 0; i < kCount; ++i, next += blockDim.x * step) {
      if (position(i) >= size) continue;
      if constexpr (std::is_integral_v<Element>)
        items[i].key = *next;
      else
        items[i] = *next;
    }
  }

  Item<Word> items[kCount];
};

template <int WordBytes>
__device__ __forceinline__ void select(const Selection& selection) {
  using Word = WordOf<WordBytes>;
  constexpr int kCount = kItemsPerThread<Word>;
  extern __shared__ __align__(16) char shared[];
  const Problem& problem = selection.problem;
  const int tile = kCount * blockDim.x, kept = selection.kept;
  Item<Word>*const found = reinterpret_cast<Item<Word>*>(shared), *const firsts = found + 2 * tile;
  int& counter = *reinterpret_cast<int*>(firsts + blockDim.x);

  const uint32_t number = blockIdx.x / selection.slices, slice = blockIdx.x % selection.slices;
  const Offsets<3> line = problem.lines.batch.offsets(number);
  const int64_t begin = slice * selection.slice_length,
                end = min(begin + selection.slice_length, selection.length);
  auto size_from = [&](int64_t start) { return static_cast<int>(min(end - start, int64_t{tile})); };
  Share<Word> next{};
  auto start_loading = [&](int64_t start) {
    const int64_t step = problem.lines.steps.of[kInput], first = line.of[kInput] + start * step;
    const int size = size_from(start);
    if (selection.source)
      next.template load<Item<Word>>(selection.source, number * selection.length + start, 1, size);
    else if (problem.bytes == 1)
      next.template load<uint8_t>(problem.x, first, step, size);
    else if (problem.bytes == 2)
      next.template load<uint16_t>(problem.x, first, step, size);
    else if (WordBytes == 4 || problem.bytes == 4)
      next.template load<uint32_t>(problem.x, first, step, size);
    else
      next.template load<Word>(problem.x, first, step, size);
  };

  if (threadIdx.x == 0) counter = 0;
  follow_earlier_kernels();
  start_loading(begin);
  // Items before this are of interest.
  Item<Word> limit = Item<Word>::none();
  auto admit_up_to = [&](Item<Word> last) {
    // The indices of elements stop short of the largest word, and padding is never of interest.
    if (last < limit) limit = {last.index + 1, last.key};
  };
  int count = 0;
#pragma unroll 1
  for (int64_t start = begin; start < end; start += tile) {
    const int size = size_from(start);
    Item<Word> items[kCount], first = Item<Word>::none();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int position = Share<Word>::position(i);
      items[i] = next.items[i];
      if (!selection.source) items[i] = {static_cast<Word>(start) + position, problem.key_of(items[i].key)};
      if (position >= size) items[i] = Item<Word>::none();
      if (items[i] < first) first = items[i];
    }
    const bool is_last = start + tile >= end;
    if (!is_last) start_loading(start + tile);

    // The k-th of the threads' first items is a limit too, and far cheaper to find than the tile's own k-th.
    const int interested = __syncthreads_count(first < limit);
    if (interested == 0 && !is_last) continue;
    if (interested > kept + kept / 2) {
      firsts[threadIdx.x] = first;
      sort_in_block(firsts, blockDim.x);
      admit_up_to(firsts[kept - 1]);
    }
    if (first < limit) {
      int own = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) own += items[i] < limit;
      int at = atomicAdd(&counter, own);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (items[i] < limit) found[at++] = items[i];
      }
    }
    __syncthreads();
    count = counter;
    // There must be room for another whole tile.
    if (!is_last && count <= min(max(2 * kept, 64), tile)) continue;
    sort_in_block(found, count);
    count = min(count, kept);
    if (count == kept) admit_up_to(found[kept - 1]);
    if (threadIdx.x == 0) counter = count;
  }

  Item<Word>* target = static_cast<Item<Word>*>(selection.target);
#pragma unroll 1
  for (int i = threadIdx.x; i < kept; i += blockDim.x) {
    if (target)
      target[int64_t{blockIdx.x} * kept + i] = i < count ? found[i] : Item<Word>::none();
    else
      problem.write(line, i, found[i].index);
  }
}

// A thread finds by bisection how many items of each run come before its part of the result (the "merge
// path"), and merges from there.
template <int WordBytes>
__device__ __forceinline__ void merge(const Merge& merge) {
  using Word = WordOf<WordBytes>;
  constexpr int kCount = kItemsPerThread<Word>;
  follow_earlier_kernels();
  const Problem& problem = merge.problem;
  const uint64_t first = (uint64_t{blockIdx.x} * kMostThreads + threadIdx.x) * kCount,
                 number = first / merge.length;
  const int64_t place = first - number * merge.length, rank = place & (2 * merge.run - 1);
  if (number >= problem.lines.batch.count || (!merge.target && place >= problem.wanted)) return;
  const int64_t rest = merge.length - (place - rank);
  const int64_t a_size = min(rest, merge.run), b_size = min(rest - a_size, merge.run);
  const Item<Word>*a = static_cast<const Item<Word>*>(merge.source) + (first - rank), *b = a + a_size;

  int64_t low = max(rank - b_size, int64_t{0}), high = min(rank, a_size);
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (b[rank - 1 - middle] < a[middle])
      high = middle;
    else
      low = middle + 1;
  }
  int64_t i = low, j = rank - low;
  auto item_of = [](const Item<Word>* run, int64_t at, int64_t size) {
    return at < size ? run[at] : Item<Word>::none();
  };
  Item<Word> from_a = item_of(a, i, a_size), from_b = item_of(b, j, b_size);
  const Offsets<3> line = merge.target ? Offsets<3>{} : problem.lines.batch.offsets(number);
#pragma unroll 1
  for (int step = 0; step < kCount; ++step) {
    const bool takes_b = from_b < from_a;
    const Item<Word> item = takes_b ? from_b : from_a;
    if (takes_b)
      from_b = item_of(b, ++j, b_size);
    else
      from_a = item_of(a, ++i, a_size);
    if (merge.target)
      static_cast<Item<Word>*>(merge.target)[first + step] = item;
    else if (place + step < problem.wanted)
      problem.write(line, place + step, item.index);
  }
}

}  // namespace

NK_KERNEL(select_items, __launch_bounds__(kMostThreads, 4), select, 4)
NK_KERNEL(select_items, __launch_bounds__(kMostThreads), select, 8)
NK_KERNEL(merge_items, __launch_bounds__(kMostThreads), merge, 4)
NK_KERNEL(merge_items, __launch_bounds__(kMostThreads), merge, 8)

}  // namespace nk::sort
