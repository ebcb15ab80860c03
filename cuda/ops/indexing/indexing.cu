// Gather, and a scatter whose result does not depend on the order in which threads run.
#include "launch/kernel.cuh"
#include "moves.h"
#include "primitives/warp.cuh"

namespace nk::indexing {
namespace {

// A thread loads all of its indices, then all of its words, and then stores them.
template <int Bytes>
__device__ __forceinline__ void gather_words(const Move& move) {
  using Word = std::tuple_element_t <
               Bytes<4 ? Bytes - 1 : 2, std::tuple<uint8_t, uint16_t, Run<uint32_t, ceil_div(Bytes, 4)>>>;
  follow_earlier_kernels();
  const int64_t first = int64_t{blockIdx.x} * (kThreads * kMovesPerThread) + threadIdx.x;
  auto for_each = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kMovesPerThread; ++i) {
      if (first + i * kThreads < move.batch.count) use(i);
    }
  };
  Offsets<3> offsets[kMovesPerThread];
  int64_t indices[kMovesPerThread];
  Word words[kMovesPerThread] = {};
  for_each([&](int i) { offsets[i] = move.batch.offsets(first + i * kThreads); });
  for_each([&](int i) { indices[i] = move.index_at(offsets[i].of[kIndex]); });
  for_each([&](int i) {
    if (move.admits(indices[i]))
      words[i] = static_cast<const Word*>(move.indexed)[offsets[i].of[kIndexed] + indices[i] * move.stride];
  });
  for_each([&](int i) { static_cast<Word*>(move.plain)[offsets[i].of[kPlain]] = words[i]; });
}

// `Lanes` threads go along a line together. Of those that name one place, only the last writes.
template <int Lanes>
__device__ __forceinline__ void write_lines(const Scatter& scatter) {
  follow_earlier_kernels();
  const Move& move = scatter.move;
  const int64_t number = int64_t{blockIdx.x} * (kThreads / Lanes) + threadIdx.x / Lanes;
  const int lane = threadIdx.x % Lanes;
  if (number >= move.batch.count) return;
  const Offsets<3> line = move.batch.offsets(number);
#pragma unroll 1
  for (int64_t first = 0; first < scatter.length; first += Lanes * kMovesPerThread) {
    int64_t indices[kMovesPerThread];
    uint64_t values[kMovesPerThread];
#pragma unroll
    for (int i = 0; i < kMovesPerThread; ++i) {
      // Past the end, the last value is written again, which changes nothing.
      const int64_t at = min(first + i * Lanes + lane, scatter.length - 1);
      indices[i] = move.index_at(line.of[kIndex] + at * scatter.steps.of[kIndex]);
      values[i] = load_bits(move.plain, line.of[kPlain] + at * scatter.steps.of[kPlain], move.bytes);
    }
#pragma unroll
    for (int i = 0; i < kMovesPerThread; ++i) {
      if (first + i * Lanes >= scatter.length) break;
      const bool is_last = Lanes == 1 || __match_any_sync(kAllLanes, indices[i]) >> lane == 1;
      if (is_last && move.admits(indices[i]))
        store_bits(move.indexed, line.of[kIndexed] + indices[i] * move.stride, move.bytes, values[i]);
      if constexpr (Lanes > 1) __syncwarp();
    }
  }
}

template <bool Claims>
__device__ __forceinline__ void compete(const Scatter& scatter) {
  follow_earlier_kernels();
  const Move& move = scatter.move;
  const uint64_t thread = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= move.batch.count * scatter.length) return;
  const int64_t inner = scatter.interleaved ? move.batch.count : scatter.length;
  const int64_t quotient = thread / inner, remainder = thread - quotient * inner;
  const int64_t number = scatter.interleaved ? remainder : quotient,
                at = scatter.interleaved ? quotient : remainder;
  const Offsets<3> line = move.batch.offsets(number);
  const int64_t index = move.index_at(line.of[kIndex] + at * scatter.steps.of[kIndex]);
  if (!move.admits(index)) return;
  unsigned long long* winner = scatter.winners + (scatter.interleaved ? index * move.batch.count + number
                                                                      : number * move.size + index);
  if constexpr (Claims) {
    atomicMax(winner, at + 1);
  } else if (*winner == at + 1) {
    const uint64_t value = load_bits(move.plain, line.of[kPlain] + at * scatter.steps.of[kPlain], move.bytes);
    store_bits(move.indexed, line.of[kIndexed] + index * move.stride, move.bytes, value);
  }
}

}  // namespace

NK_KERNEL(gather, __launch_bounds__(kThreads), gather_words, 1)
NK_KERNEL(gather, __launch_bounds__(kThreads), gather_words, 2)
NK_KERNEL(gather, __launch_bounds__(kThreads), gather_words, 4)
NK_KERNEL(gather, __launch_bounds__(kThreads), gather_words, 8)
NK_KERNEL(gather, __launch_bounds__(kThreads), gather_words, 16)
NK_KERNEL(scatter_in_order, __launch_bounds__(kThreads), write_lines, 1)
NK_KERNEL(scatter_in_order, __launch_bounds__(kThreads), write_lines, 32)
NK_KERNEL(scatter_claim, __launch_bounds__(kThreads), compete<true>)
NK_KERNEL(scatter_winners, __launch_bounds__(kThreads), compete<false>)

}  // namespace nk::indexing
