// Rotary position embedding. A thread reads both members of its pairs before it writes, so `out` may be `x`.
#include "launch/kernel.cuh"
#include "lines/runs.cuh"
#include "rope.h"

namespace nk::normalize {
namespace {

using namespace lines;

template <int Kind>
__device__ __forceinline__ void rotate(const Rope& rope) {
  constexpr int kCount = Rope::kPairsPerThread;
  using Part = Strip<Kind, kCount>;
  using Four = Values<Kind, kCount>;
  follow_earlier_kernels();
  const uint64_t thread = uint64_t{blockIdx.x} * Rope::kThreads + threadIdx.x,
                 number = thread / rope.line_threads;
  if (number >= rope.batch.count) return;
  const Offsets<4> line = rope.batch.offsets(number);
  const int index = thread - number * rope.line_threads, pair = index * kCount;
  const bool rotates = index < rope.rotating_threads, neighbours = rope.interleaved || !rotates;

  // The thread's two runs start here, and have this many elements.
  const int first = !rotates     ? 2 * (rope.pairs + (index - rope.rotating_threads) * kCount)
                    : neighbours ? 2 * pair
                                 : pair;
  const int second = first + (neighbours ? kCount : rope.pairs);
  const int first_size = (!rotates ? rope.length : neighbours ? 2 * rope.pairs : rope.pairs) - first;
  const int second_size = neighbours ? first_size - kCount : first_size;
  auto part = [&](Rope::Role role, int start, int size) {
    return Part(rope.data[role], line.of[role] + start * rope.steps.of[role], rope.steps.of[role], 0, size);
  };
  auto angles = [&](Rope::Role role) {
    const Part own = part(role, pair, rope.pairs - pair);
    if constexpr (Kind < kFloat32) {
      if (rope.has_wider_angles)
        return Strip<kFloat32>(rope.data[role], line.of[role] + pair * own.step, own.step, 0, own.end)
            .read(0);
    }
    return own.read(0);
  };

  Four runs[2] = {part(Rope::kX, first, first_size).read(0), part(Rope::kX, second, second_size).read(0)};
  if (rotates) {
    const Four cos = angles(Rope::kCos), sin = angles(Rope::kSin);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      auto turn = [&](Computed<Kind>& a, Computed<Kind>& b) {
        const Computed<Kind> turned = a * cos[i] - b * sin[i];
        b = b * cos[i] + a * sin[i];
        a = turned;
      };
      if (neighbours)
        turn(runs[2 * i / kCount][2 * i % kCount], runs[2 * i / kCount][2 * i % kCount + 1]);
      else
        turn(runs[0][i], runs[1][i]);
    }
  }
  part(Rope::kOut, first, first_size).write(0, runs[0]);
  part(Rope::kOut, second, second_size).write(0, runs[1]);
}

}  // namespace

NK_KERNEL(rope, __launch_bounds__(Rope::kThreads), rotate, 1)
NK_KERNEL(rope, __launch_bounds__(Rope::kThreads), rotate, 2)
NK_KERNEL(rope, __launch_bounds__(Rope::kThreads), rotate, 3)
NK_KERNEL(rope, __launch_bounds__(Rope::kThreads), rotate, 4)

}  // namespace nk::normalize
