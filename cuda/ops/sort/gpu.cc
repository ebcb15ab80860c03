// Chooses among the kernels of select.cu and merge.cu, and launches them.
#include "launch/gpu.h"

#include <bit>

#include "items.h"

namespace nk::sort {

namespace {

// For a larger k, a block's threads are too few to give `select` a close limit.
constexpr int kLargestSmallK = 128;
// As many as the registers of `select` allow.
constexpr int kBlocksPerMultiprocessor = 3;

template <typename Word>
class Plan {
 public:
  Plan(Gpu& gpu, const Problem& problem) : gpu_(gpu), problem_(problem), count_(problem.lines.batch.count) {}

  void run() const {
    const int64_t length = problem_.lines.length;
    if (problem_.wanted > kSize) return merge_tiles();
    if (problem_.wanted > kLargestSmallK && length > 2 * kSize) return select_filtered();
    select_first(nullptr, length);
  }

 private:
  static constexpr int kCount = kItemsPerThread<Word>, kSize = kTile<Word>;
  static constexpr Variant kVariant{.sizes = {sizeof(Word)}};

  std::shared_ptr<void> allocate(int64_t line_items) const {
    return gpu_.scratch(count_ * line_items * sizeof(Item<Word>));
  }

  // Lines that are too few to fill the GPU are cut into slices of whole tiles, no shorter than
  // `least_length`.
  Selection sliced(const void* source, int64_t length, int64_t least_length) const {
    const int64_t wanted = std::min<int64_t>(gpu_.traits.multiprocessors * kBlocksPerMultiprocessor / count_,
                                             length / least_length);
    const int64_t slice_length = wanted > 1 ? ceil_div<int64_t>(length, wanted * kSize) * kSize : length;
    return {.problem = problem_,
            .source = source,
            .length = length,
            .slice_length = slice_length,
            .slices = static_cast<int>(ceil_div(length, slice_length)),
            .kept = static_cast<int>(problem_.wanted)};
  }

  void select(const Selection& selection) const {
    // Where blocks are plenty, small ones do less work for each tile: 56 µs against 87 for the top 8 of
    // [4096, 4096] on an H100. But a close limit needs several threads for each item that is kept.
    const int64_t blocks = count_ * selection.slices;
    const int64_t tile = blocks >= gpu_.traits.multiprocessors * 16 ? kWarpSize * kCount : kSize;
    const int64_t wanted =
        std::max<int64_t>(ceil_div<int64_t>(std::min(selection.slice_length, tile), kCount),
                          std::min<int64_t>(4 * selection.kept, selection.slice_length / 2));
    const int threads = std::bit_ceil<uint32_t>(std::clamp<int64_t>(wanted, kWarpSize, kMostThreads));
    const int shared_bytes = (2 * kCount * threads + threads / kWarpSize + 1) * sizeof(Item<Word>);
    gpu_.launch(kernels::select_items, kVariant, {{blocks}, threads, shared_bytes}, selection);
  }

  // Each slice proposes its first items, and those then compete as a line of their own.
  void select_first(const void* source, int64_t length) const {
    Selection selection =
        sliced(source, length, std::max<int64_t>((source ? 4 : 1) * kSize, 4 * problem_.wanted));
    if (selection.slices == 1) return select(selection);
    const std::shared_ptr<void> proposed = allocate(selection.slices * selection.kept);
    selection.target = proposed.get();
    select(selection);
    select_first(proposed.get(), selection.slices * selection.kept);
  }

  // Each slice shrinks to one tile, until the line is one slice and gives its limit.
  void survey(const void* source, int64_t length, void* filters) const {
    Selection selection = sliced(source, length, 5 * kSize);
    const std::shared_ptr<void> firsts = selection.slices > 1 ? allocate(selection.slices * kSize) : nullptr;
    selection.target = firsts.get();
    selection.filters = filters;
    gpu_.launch(kernels::survey_items, kVariant, {{count_ * selection.slices}, kMostThreads}, selection);
    if (firsts) survey(firsts.get(), selection.slices * kSize, filters);
  }

  void select_filtered() const {
    const int64_t length = problem_.lines.length;
    const std::shared_ptr<void> filters = gpu_.scratch(count_ * sizeof(Filter<Word>));
    survey(nullptr, length, filters.get());

    // Only k positions of a tile have any item that meets the limit.
    Selection filtering = sliced(nullptr, length, kSize);
    filtering.room = problem_.wanted * ceil_div<int64_t>(length, kSize);
    const std::shared_ptr<void> passed = allocate(filtering.room);
    filtering.target = passed.get();
    filtering.filters = filters.get();
    gpu_.launch(kernels::filter_items, kVariant, {{count_ * filtering.slices}, kMostThreads}, filtering);

    Selection last = sliced(passed.get(), filtering.room, filtering.room);
    last.filters = filters.get();
    select(last);
  }

  void merge_tiles() const {
    const int tiles = ceil_div<int64_t>(problem_.lines.length, kSize);
    const int64_t length = int64_t{tiles} * kSize;
    std::shared_ptr<void> source = allocate(length), target = tiles > 2 ? allocate(length) : nullptr;
    select({.problem = problem_,
            .target = source.get(),
            .length = problem_.lines.length,
            .slice_length = kSize,
            .slices = tiles,
            .kept = kSize});
    for (int64_t run = kSize; run < length; run *= 2, std::swap(source, target)) {
      gpu_.launch(kernels::merge_items, kVariant, {{count_ * tiles}, kMostThreads},
                  {problem_, source.get(), 2 * run < length ? target.get() : nullptr, run, tiles});
    }
  }

  Gpu& gpu_;
  const Problem& problem_;
  const int64_t count_;
};

}  // namespace

void sort_on_gpu(Gpu& gpu, const Problem& problem) {
  problem.has_wide_items() ? Plan<uint64_t>(gpu, problem).run() : Plan<uint32_t>(gpu, problem).run();
}

}  // namespace nk::sort
