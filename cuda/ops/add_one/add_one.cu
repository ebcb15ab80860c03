#include "add_one.h"
#include "launch/kernel.cuh"

namespace nk::add_one {
namespace {

/// A thread's numbers move as one 16-byte vector where they can, and else one by one.
template <typename Number>
__device__ __forceinline__ void add(const Params& p) {
  constexpr int kCount = kBytesPerThread / sizeof(Number);
  using Vector = Run<Number, kCount>;
  auto* out = static_cast<Number*>(p.out);
  auto* x = static_cast<const Number*>(p.x);
  let_next_kernel_start();
  const int64_t first = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kCount;
  const int64_t end = min(first + kCount, p.count);
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(out) | reinterpret_cast<uintptr_t>(x);
  // Each branch waits for itself, so that the work above overlaps with the previous kernel.
  if (addresses % sizeof(Vector) == 0 && end - first == kCount) {
    wait_for_earlier_kernels();
    Vector vector = *reinterpret_cast<const Vector*>(x + first);
    for (Number& value : vector.values) value = plus_one(value);
    *reinterpret_cast<Vector*>(out + first) = vector;
  } else {
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int64_t i = first; i < end; ++i) out[i] = plus_one(x[i]);
  }
}

__device__ __forceinline__ void add_any(const Params& p) {
  with_type(p.dtype, [&](auto number) { add<decltype(number)>(p); });
}

}  // namespace

NK_KERNEL(add_one, , add<float>)
NK_KERNEL(add_one_any, __launch_bounds__(1024), add_any)

}  // namespace nk::add_one
