// Describes a sort, and does it on the CPU.
#include "sort.h"

#include <vector>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "items.h"
#include "lines/buffers.h"

namespace nk::sort {

namespace {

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
  if (gpu) return sort_on_gpu(*gpu, problem);
  problem.has_wide_items() ? sort_on_cpu<uint64_t>(problem) : sort_on_cpu<uint32_t>(problem);
}

}  // namespace nk::sort
