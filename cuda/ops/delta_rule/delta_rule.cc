#include "delta_rule.h"

#include <algorithm>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "plain.h"

namespace nk::delta_rule {
namespace {

template <int Lanes>
struct VectorTeam {
  static constexpr int rank = 0, size = 1;

  static void sync() {}
  static float dot(const float* a, const float* b, int count) {
    cpu::Vector<float, Lanes> sums{}, left, right;
    int i = 0;
    for (; i + Lanes <= count; i += Lanes) {
      cpu::load(left, a + i);
      cpu::load(right, b + i);
      sums += left * right;
    }
    cpu::add_lanes<Lanes, 1>(&sums);
    float sum = sums[0];
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }
};

void run_on_cpu(const Params& p) {
  cpu::parallel_for(int64_t{p.sequences} * p.key_heads, 1, [&](int64_t task, int64_t) {
    cpu::with_vectors([&]<int Lanes>() {
      alignas(64) Heads heads;
      PlainLayer<float, VectorTeam<Lanes>>(p, {}, heads, p.sequence(task / p.key_heads))
          .run(task % p.key_heads);
    });
  });
}

bool fits_fast_kernels(const Params& p) {
  const auto is_aligned = [](const Rows& rows) {
    return reinterpret_cast<uintptr_t>(rows.data) % 16 == 0 && rows.stride % 8 == 0;
  };
  return p.key_size == kHeadSize && p.value_size == kHeadSize && p.taps == kTaps && is_aligned(p.out) &&
         is_aligned(p.input) && is_aligned(p.gate);
}

void run_chunks(Gpu& gpu, Element element, Params p) {
  // Only the device knows the lengths, so these are upper bounds.
  const int sequences = std::min(p.sequences, p.rows / (p.most_recurrent + 1));
  const int chunks = (p.rows + sequences * (kChunk - 1)) / kChunk;
  const auto packets = gpu.scratch(size_t(chunks) * p.value_heads * kPacketBytes);
  p.packets = packets.get();
  const LaunchShape each_chunk{{p.value_heads, chunks}, kThreads};
  const int scans = std::min(sequences * p.value_heads * kHeadSize / kWgmmaRows, gpu.traits.multiprocessors);
  gpu.launch(kernels::prepare_delta_chunks, {element}, each_chunk, p);
  gpu.launch(kernels::scan_delta_chunks, {element},
             {{scans}, kWarpgroupSize, scan_stages(gpu.traits.architecture) * kStageBytes}, p);
  gpu.launch(kernels::finish_delta_chunks, {element}, each_chunk, p);
}

}  // namespace

void run(Gpu* gpu, Element element, Params p, int longest) {
  if (p.rows == 0 || p.sequences == 0) return;
  if (!gpu) return run_on_cpu(p);
  const LaunchShape each_key_head{{p.key_heads, p.sequences}, kThreads};
  if (!fits_fast_kernels(p)) return gpu->launch(kernels::delta_plain, {element}, each_key_head, p);
  const bool has_chunks = std::min(longest, p.rows) > kMostRecurrent;
  p.most_recurrent = has_chunks && p.sequences == 1 ? 0 : kMostRecurrent;
  if (p.most_recurrent > 0) gpu->launch(kernels::delta_recurrent, {element}, each_key_head, p);
  if (has_chunks) run_chunks(*gpu, element, p);
}

}  // namespace nk::delta_rule
