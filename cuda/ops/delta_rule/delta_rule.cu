// A block takes one value head of one sequence, and each thread its own columns of that head's state.
#include "delta_rule.h"
#include "launch/kernel.cuh"

namespace nk::delta_rule {
namespace {

__device__ __forceinline__ void advance_head(const Params& p) {
  follow_earlier_kernels();
  for (int column = threadIdx.x; column < p.value_size; column += kThreads)
    advance<float>(p, blockIdx.x / p.value_heads, blockIdx.x % p.value_heads, column);
}

}  // namespace

NK_KERNEL(delta_rule, , advance_head)

}  // namespace nk::delta_rule
