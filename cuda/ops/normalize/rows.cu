// Norms of contiguous, aligned rows, such as a model's hidden states. A block holds one row in its registers,
// so a launch waits for memory once. normalize.cu takes other inputs.
#include "launch/kernel.cuh"
#include "lines/runs.cuh"
#include "primitives/shared_memory.cuh"
#include "primitives/warp.cuh"
#include "statistics.h"

namespace nk::normalize {
namespace {

using Floats8 = Floats<kRunLength>;

/// `shared` has a float for each warp, and serves one call.
__device__ __forceinline__ float block_sum(float value, float* shared) {
  value = warp_sum(value);
  if (lane_index() == 0) shared[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return warp_sum(lane_index() < blockDim.x / kWarpSize ? shared[lane_index()] : 0.f);
}

__device__ __forceinline__ Floats8 read_run(const void* vector, DLDataType dtype, int run) {
  return with_kind<kFloat32>(dtype, [&]<int Kind>() {
    return unpack<Kind, kRunLength>(static_cast<const Packed<Kind, kRunLength>*>(vector)[run]);
  });
}

template <int Kind, int Runs>
__device__ __forceinline__ void normalize_row(const Problem& p) {
  __shared__ float totals[2][kWarpSize];
  let_next_kernel_start();
  const int runs = p.lines.length / kRunLength;
  const Offsets<3> line = p.lines.batch.offsets(blockIdx.x);
  const auto for_each_run = [&](auto use) {
#pragma unroll
    for (int i = 0; i < Runs; ++i) {
      if (const int run = threadIdx.x + i * blockDim.x; run < runs) use(i, run);
    }
  };
  // With few rows, a thread has one run, and asks for its weights early: L2 before the wait, and then with x.
  const bool has_early_weights = Runs == 1 && p.weight && threadIdx.x < runs;
  if (has_early_weights) prefetch_l2(static_cast<const char*>(p.weight) + threadIdx.x * p.weight_dtype.bits);
  wait_for_earlier_kernels();

  Packed<Kind, kRunLength> x[Runs];
  const auto* row = static_cast<const Stored<Kind>*>(p.x) + line.of[kInput];
  for_each_run([&](int i, int run) { x[i] = reinterpret_cast<const Packed<Kind, kRunLength>*>(row)[run]; });
  Floats8 weights;
  if (has_early_weights) weights = read_run(p.weight, p.weight_dtype, threadIdx.x);
  const auto sum_of = [&](float* shared, auto term) {
    float sum = 0;
    for_each_run([&](int i, int) {
      for (float value : unpack<Kind, kRunLength>(x[i]).values) sum += term(value);
    });
    return block_sum(sum, shared);
  };
  const float center =
      p.method == kLayerNorm ? sum_of(totals[0], [](float value) { return value; }) / (runs * kRunLength) : 0;
  const float spread = sum_of(totals[1], [&](float value) { return (value - center) * (value - center); });
  const float factor = Statistics<float>{center, spread}.factor(p);

  for_each_run([&](int i, int run) {
    Floats8 values = unpack<Kind, kRunLength>(x[i]);
    const auto update = [&](auto next) {
#pragma unroll
      for (int j = 0; j < kRunLength; ++j) values[j] = next(j);
    };
    update([&](int j) { return (values[j] - center) * factor; });
    if (p.weight) {
      if (Runs > 1) weights = read_run(p.weight, p.weight_dtype, run);
      update([&](int j) { return values[j] * weights[j]; });
    }
    if (p.bias)
      update([&, biases = read_run(p.bias, p.weight_dtype, run)](int j) { return values[j] + biases[j]; });
    with_kind<Kind>(p.out_dtype, [&]<int Out>() {
      Strip<Out, kRunLength>(p.out, line.of[kOutput], p.lines.steps.of[kOutput], 0, runs * kRunLength)
          .write(run * kRunLength, values);
    });
  });
}

}  // namespace

#define NK_ROW_KERNELS(kind, runs)                                                 \
  NK_KERNEL(norm_rows, __launch_bounds__(kMostRowThreads), normalize_row, kind, 1) \
  NK_KERNEL(norm_rows, __launch_bounds__(kMostRowThreads), normalize_row, kind, runs)

NK_ROW_KERNELS(1, 4)
NK_ROW_KERNELS(2, 4)
NK_ROW_KERNELS(3, 2)

}  // namespace nk::normalize
