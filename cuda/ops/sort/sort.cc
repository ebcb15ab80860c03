#include "sort.h"

#include <bit>
#include <vector>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "items.h"
#include "lines/buffers.h"
#include "lines/team.h"  // TUNE

namespace nk::sort {

namespace {

template <typename Word>
class GpuSort {
 public:
  static void run(Gpu& gpu, const Problem& problem) {
    const GpuSort sort(gpu, problem);
    problem.wanted <= kTile ? sort.select_first(nullptr, problem.lines.length) : sort.merge_tiles();
  }

 private:
  static constexpr int kCount = kItemsPerThread<Word>, kTile = kCount * kMostThreads;

  GpuSort(Gpu& gpu, const Problem& problem)
      : gpu_(gpu), problem_(problem), count_(problem.lines.batch.count) {}

  std::shared_ptr<void> allocate(int64_t line_items) const {
    return gpu_.scratch(count_ * line_items * sizeof(Item<Word>));
  }

  void select(const Selection& selection) const {
    // A tile need not be longer than a slice. Beyond that, threads enough for a limit from their first items.
    const int64_t wanted = std::max<int64_t>(
        ceil_div<int64_t>(std::min<int64_t>(selection.slice_length, tune("T_KT", kTile)), kCount),
        std::min<int64_t>(4 * selection.kept, selection.slice_length / 2));
    const int threads = std::bit_ceil<uint32_t>(std::clamp<int64_t>(wanted, kWarpSize, kMostThreads));
    const int shared_bytes = ((2 * kCount + 1) * threads + 1) * sizeof(Item<Word>);
    gpu_.launch(kernels::select_items, {.sizes = {sizeof(Word)}},
                {{count_ * selection.slices}, threads, shared_bytes}, selection);
  }

  // If lines are too few to fill the GPU, each slice of them proposes its first items, and those compete.
  void select_first(const void* source, int64_t length) const {
    const int kept = problem_.wanted;
    const int64_t least_length = std::max((source ? 4 : 1) * kTile, 4 * kept);
    const int64_t wanted =
        std::min<int64_t>(gpu_.traits.multiprocessors * tune("T_KW", 4) / count_, length / least_length);
    if (wanted <= 1) return select({problem_, source, nullptr, length, length, 1, kept});
    const int64_t slice_length = ceil_div<int64_t>(length, wanted * kTile) * kTile;
    const int slices = ceil_div(length, slice_length);
    const std::shared_ptr<void> proposed = allocate(slices * kept);
    select({problem_, source, proposed.get(), length, slice_length, slices, kept});
    select_first(proposed.get(), slices * kept);
  }

  void merge_tiles() const {
    const int tiles = ceil_div<int64_t>(problem_.lines.length, kTile);
    const int64_t length = int64_t{tiles} * kTile;
    std::shared_ptr<void> source = allocate(length), target = tiles > 2 ? allocate(length) : nullptr;
    select({problem_, nullptr, source.get(), problem_.lines.length, kTile, tiles, kTile});
    for (int64_t run = kTile; run < length; run *= 2, std::swap(source, target)) {
      gpu_.launch(kernels::merge_items, {.sizes = {sizeof(Word)}}, {{count_ * tiles}, kMostThreads},
                  {problem_, source.get(), 2 * run < length ? target.get() : nullptr, length, run});
    }
  }

  Gpu& gpu_;
  const Problem& problem_;
  const int64_t count_;
};

template <typename Word>
void read_keys(Word* keys, const Problem& problem, int64_t offset, int count) {
  const int64_t step = problem.lines.steps.of[kInput];
  for (int i = 0; i < count; ++i) keys[i] = load_bits(problem.x, offset + i * step, problem.bytes);
  cpu::with_vectors([=, &problem]<int> {
    const int size = count;
    const Problem local{.bytes = problem.bytes, .infinity = problem.infinity, .flip = problem.flip};
    for (int i = 0; i < size; ++i) keys[i] = local.key_of(keys[i]);
  });
}

// The first `wanted` items of part of a line, in order.
template <typename Word>
void select_on_cpu(const Problem& problem, const Offsets<3>& line, int64_t begin, int64_t end,
                   std::vector<Item<Word>>& items) {
  const size_t wanted = std::min(problem.wanted, end - begin), room = 2 * wanted + 16;
  Item<Word> limit = Item<Word>::none();
  auto trim = [&] {
    if (items.size() <= wanted) return;
    std::nth_element(items.begin(), items.begin() + wanted, items.end());
    limit = items[wanted];
    items.resize(wanted);
  };
  items.clear();
  Word keys[kBufferLength];
  for (int64_t first = begin; first < end; first += kBufferLength) {
    const int count = std::min<int64_t>(kBufferLength, end - first);
    read_keys(keys, problem, line.of[kInput] + first * problem.lines.steps.of[kInput], count);
    for (int i = 0; i < count; ++i) {
      if (keys[i] > limit.key) continue;
      items.push_back({static_cast<Word>(first + i), keys[i]});
      if (items.size() == room) trim();
    }
  }
  trim();
  std::sort(items.begin(), items.end());
}

// Cores share out the lines or, if those are long, the slices of each.
template <typename Word>
void sort_on_cpu(const Problem& problem) {
  using Items = std::vector<Item<Word>>;
  constexpr int64_t kSliceLength = 1 << 16;
  const auto& [batch, length, steps] = problem.lines;
  const int64_t slices = ceil_div(length, kSliceLength);
  if (slices == 1) {
    return cpu::parallel_for(batch.count, grain_for(4 * length), [&](int64_t begin, int64_t end) {
      Items items;
      for (int64_t number = begin; number < end; ++number) {
        const Offsets<3> line = problem.lines.batch.offsets(number);
        select_on_cpu(problem, line, 0, problem.lines.length, items);
        for (int64_t i = 0; i < problem.wanted; ++i) problem.write(line, i, items[i].index);
      }
    });
  }
  for (int64_t number = 0; number < batch.count; ++number) {
    const Offsets<3> line = batch.offsets(number);
    std::vector<Items> runs(slices);
    cpu::parallel_for(slices, 1, [&](int64_t slice, int64_t) {
      const int64_t begin = slice * kSliceLength;
      select_on_cpu(problem, line, begin, std::min(begin + kSliceLength, problem.lines.length), runs[slice]);
    });
    for (int64_t gap = 1; gap < slices; gap *= 2) {
      cpu::parallel_for(ceil_div(slices - gap, 2 * gap), 1, [&](int64_t pair, int64_t) {
        const Items a = std::move(runs[2 * pair * gap]), b = std::move(runs[(2 * pair + 1) * gap]);
        Items& merged = runs[2 * pair * gap] = Items(a.size() + b.size());
        std::merge(a.begin(), a.end(), b.begin(), b.end(), merged.begin());
        merged.resize(std::min<size_t>(merged.size(), problem.wanted));
      });
    }
    cpu::parallel_for(problem.wanted, kSliceLength, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) problem.write(line, i, runs[0][i].index);
    });
  }
}

}  // namespace

void sort(Gpu* gpu, const DLTensor& values, const DLTensor& indices, const DLTensor& x, int dim,
          bool descending) {
  // By kind, the bits of an exponent. Infinity has them all set, after the sign.
  constexpr int kExponentBits[] = {0, 5, 8, 8, 11, 0};
  constexpr uint64_t kSign = uint64_t{1} << 63;
  const bool is_signed = x.dtype.code != kDLUInt && x.dtype.code != kDLBool;
  const Problem problem{.lines = lines_of(x, dim, &values, &indices),
                        .x = x.data,
                        .values = values.data,
                        .indices = static_cast<int64_t*>(indices.data),
                        .wanted = values.ndim > 0 ? values.shape[dim] : 1,
                        .bytes = x.dtype.bits / 8,
                        .infinity = kSign - (kSign >> kExponentBits[kind_of(x.dtype)]),
                        .flip = (is_signed ? kSign : 0) ^ (descending ? ~uint64_t{0} : 0)};
  if (problem.lines.batch.count == 0 || problem.wanted == 0) return;
  auto run = [&]<typename Word>(Word) {
    gpu ? GpuSort<Word>::run(*gpu, problem) : sort_on_cpu<Word>(problem);
  };
  problem.bytes == 8 || problem.lines.length >= UINT32_MAX ? run(uint64_t{}) : run(uint32_t{});
}

}  // namespace nk::sort
