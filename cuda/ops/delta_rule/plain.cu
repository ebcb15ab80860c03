// The kernel for shapes that the fast ones do not take.
#include "launch/kernel.cuh"
#include "plain.h"

namespace nk::delta_rule {
namespace {

struct BlockTeam {
  int rank;
  static constexpr int size = kThreads;

  __device__ __forceinline__ static void sync() { __syncthreads(); }
  __device__ __forceinline__ static float dot(const float* a, const float* b, int count) {
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }
};

template <typename T>
__device__ __forceinline__ void run_plainly(const Params& p) {
  __shared__ Heads heads;
  follow_earlier_kernels();
  PlainLayer<T, BlockTeam>(p, {int(threadIdx.x)}, heads, p.sequence(blockIdx.y)).run(blockIdx.x);
}

}  // namespace

NK_16_BIT_KERNELS(delta_plain, , run_plainly)

}  // namespace nk::delta_rule
