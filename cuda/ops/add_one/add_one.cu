#include "add_one.h"
#include "launch/kernel.cuh"

namespace nk::add_one {
namespace {

/// A thread's floats move as one 16-byte vector where they can, and else one by one.
__device__ __forceinline__ void add(const Params& p) {
  using Vector = Floats<kFloatsPerThread>;
  follow_earlier_kernels();
  const int64_t first = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kFloatsPerThread;
  const int64_t end = min(first + kFloatsPerThread, p.count);
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(p.out) | reinterpret_cast<uintptr_t>(p.x);
  if (addresses % sizeof(Vector) == 0 && end - first == kFloatsPerThread) {
    Vector vector = *reinterpret_cast<const Vector*>(p.x + first);
    for (float& value : vector.values) value += 1;
    *reinterpret_cast<Vector*>(p.out + first) = vector;
  } else {
    for (int64_t i = first; i < end; ++i) p.out[i] = p.x[i] + 1;
  }
}

}  // namespace

NK_KERNEL(add_one, , add)

}  // namespace nk::add_one
