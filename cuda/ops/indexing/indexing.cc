#include "indexing.h"

#include <cstring>

#include "cpu/threads.h"
#include "lines/buffers.h"
#include "moves.h"

namespace nk::indexing {

namespace {

// A tensor of no dimensions counts as a vector of one element.
int64_t size_of(const DLTensor& tensor, int dim) { return dim < tensor.ndim ? tensor.shape[dim] : 1; }
int64_t stride_of(const DLTensor& tensor, int dim) { return dim < tensor.ndim ? tensor.strides[dim] : 0; }

Move move_between(const DLTensor& indexed, int dim, const DLTensor& plain, const DLTensor& index,
                  IndexFault* fault) {
  return {.indexed = indexed.data,
          .plain = plain.data,
          .index = index.data,
          .has_wide_indices = index.dtype.bits == 64,
          .bytes = indexed.dtype.bits / 8,
          .size = size_of(indexed, dim),
          .stride = stride_of(indexed, dim),
          .fault = fault};
}

// For the CPU, which checks all indices before it writes.
bool admits_all(const Move& move, const DLTensor& index) {
  const int dim = index.ndim - 1;
  const Lines lines = lines_of(index, dim, nullptr, nullptr);
  for (int64_t number = 0; number < lines.batch.count; ++number) {
    const int64_t first = lines.batch.offsets(number).of[kInput];
    for (int64_t i = 0; i < lines.length; ++i) {
      if (!move.admits(move.index_at(first + i * lines.steps.of[kInput]))) return false;
    }
  }
  return true;
}

// Whether one index serves the whole innermost dimension, which is contiguous on both sides.
bool moves_rows(const Move& move) {
  const Offsets<3>& steps = move.batch.strides[0];
  return steps.of[kIndexed] == 1 && steps.of[kPlain] == 1 && steps.of[kIndex] == 0;
}

// Moves the elements from `begin` to `end` of the batch, a row of its innermost dimension at a time.
void gather_on_cpu(const Move& move, int64_t begin, int64_t end) {
  const Offsets<3> steps = move.batch.strides[0];
  const int64_t width = move.batch.shape[0], bytes = move.bytes;
  for (int64_t count; begin < end; begin += count) {
    count = std::min(end - begin, width - begin % width);
    const Offsets<3> row = move.batch.offsets(begin);
    auto copy = [&](int64_t pieces, auto piece_bytes) {
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t index = move.index_at(row.of[kIndex] + i * steps.of[kIndex]);
        const int64_t source = row.of[kIndexed] + i * steps.of[kIndexed] + index * move.stride;
        std::memcpy(static_cast<char*>(move.plain) + (row.of[kPlain] + i * steps.of[kPlain]) * bytes,
                    static_cast<char*>(move.indexed) + source * bytes, piece_bytes);
      }
    };
    // A copy of constant size is one instruction.
    if (moves_rows(move))
      copy(1, count * bytes);
    else if (bytes == 2)
      copy(count, std::integral_constant<int, 2>{});
    else if (bytes == 4)
      copy(count, std::integral_constant<int, 4>{});
    else
      copy(count, bytes);
  }
}

// Makes rows move in the widest words that their alignment allows.
void widen(Move& move) {
  Batch<3>& batch = move.batch;
  const auto addresses = reinterpret_cast<uintptr_t>(move.indexed) | reinterpret_cast<uintptr_t>(move.plain);
  int64_t multiples = batch.shape[0] | move.stride | addresses / move.bytes | kVectorBytes / move.bytes;
  for (int i = 1; i < batch.rank; ++i)
    multiples |= batch.strides[i].of[kIndexed] | batch.strides[i].of[kPlain];
  const int factor = multiples & -multiples;
  move.bytes *= factor;
  move.stride /= factor;
  batch.count /= factor;
  batch.shape[0] /= factor;
  for (int i = 1; i < batch.rank; ++i) {
    batch.strides[i].of[kIndexed] /= factor;
    batch.strides[i].of[kPlain] /= factor;
  }
}

void run_gather(Gpu* gpu, Move move, const DLTensor& index) {
  if (move.batch.count == 0) return;
  if (!gpu) {
    if (!admits_all(move, index)) return;
    return cpu::parallel_for(move.batch.count, moves_rows(move) ? (256 << 10) / move.bytes : 16384,
                             [&](int64_t begin, int64_t end) { gather_on_cpu(move, begin, end); });
  }
  if (moves_rows(move)) widen(move);
  gpu->launch(kernels::gather, {.sizes = {move.bytes}},
              {{ceil_div<int64_t>(move.batch.count, kThreads * kMovesPerThread)}, kThreads}, move);
}

void scatter_on_cpu(const Scatter& scatter) {
  const Move& move = scatter.move;
  cpu::parallel_for(move.batch.count, grain_for(scatter.length), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      const Offsets<3> line = move.batch.offsets(number);
      for (int64_t at = 0; at < scatter.length; ++at) {
        const int64_t index = move.index_at(line.of[kIndex] + at * scatter.steps.of[kIndex]);
        const uint64_t value =
            load_bits(move.plain, line.of[kPlain] + at * scatter.steps.of[kPlain], move.bytes);
        store_bits(move.indexed, line.of[kIndexed] + index * move.stride, move.bytes, value);
      }
    }
  });
}

void scatter_on_gpu(Gpu& gpu, Scatter scatter) {
  const int64_t count = scatter.move.batch.count;
  const bool has_many_lines = count >= gpu.traits.multiprocessors * kWarpSize;
  const int lanes =
      scatter.length <= kMovesPerThread || (scatter.interleaved && has_many_lines) ? 1 : kWarpSize;
  // Estimates in nanoseconds. Writing in order waits for memory at every few steps, and the other way costs
  // two more launches and the clearing of its table.
  const double table_bytes = 8.0 * count * scatter.move.size;
  const double in_order = 200.0 * scatter.length / lanes, competing = 10000 + table_bytes / 1000;
  if (in_order < competing || scatter.move.size == 0) {
    return gpu.launch(kernels::scatter_in_order, {.sizes = {lanes}},
                      {{ceil_div<int64_t>(count, kThreads / lanes)}, kThreads}, scatter);
  }
  const std::shared_ptr<void> winners = gpu.scratch(table_bytes);
  gpu.zero(winners.get(), table_bytes);
  scatter.winners = static_cast<unsigned long long*>(winners.get());
  const LaunchShape shape{{ceil_div<int64_t>(count * scatter.length, kThreads)}, kThreads};
  gpu.launch(kernels::scatter_claim, {}, shape, scatter);
  gpu.launch(kernels::scatter_winners, {}, shape, scatter);
}

}  // namespace

void gather(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, const DLTensor& index,
            IndexFault* fault) {
  Move move = move_between(x, dim, out, index, fault);
  for (int i = out.ndim - 1; i >= 0; --i)
    move.batch.add_outer(out.shape[i], {i == dim ? 0 : stride_of(x, i), out.strides[i], index.strides[i]});
  run_gather(gpu, move, index);
}

void select(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, const DLTensor& index,
            IndexFault* fault) {
  Move move = move_between(x, dim, out, index, fault);
  const int gained = out.ndim - x.ndim;
  for (int i = out.ndim - 1; i >= 0; --i) {
    const bool is_indexed = i >= dim && i <= dim + gained;
    move.batch.add_outer(out.shape[i], {is_indexed ? 0 : x.strides[i < dim ? i : i - gained], out.strides[i],
                                        is_indexed ? stride_of(index, i - dim) : 0});
  }
  run_gather(gpu, move, index);
}

void scatter(Gpu* gpu, const DLTensor& out, int dim, const DLTensor& index, const DLTensor& source,
             IndexFault* fault) {
  Scatter scatter{.move = move_between(out, dim, source, index, fault),
                  .length = size_of(index, dim),
                  .steps = {0, stride_of(source, dim), stride_of(index, dim)}};
  Batch<3>& batch = scatter.move.batch;
  for (int i = index.ndim - 1; i >= 0; --i) {
    if (i != dim)
      batch.add_outer(index.shape[i], {stride_of(out, i), stride_of(source, i), index.strides[i]});
  }
  if (batch.count == 0 || scatter.length == 0) return;
  scatter.interleaved = std::abs(batch.strides[0].of[kIndex]) < std::abs(scatter.steps.of[kIndex]);
  if (gpu) return scatter_on_gpu(*gpu, scatter);
  if (admits_all(scatter.move, index)) scatter_on_cpu(scatter);
}

}  // namespace nk::indexing
