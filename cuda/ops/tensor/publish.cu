// Sends a small tensor to mapped host memory. It is a module of its own, so that a read loads nothing else.
#include "launch/kernel.cuh"
#include "operations.h"

namespace nk::tensor {
namespace {

// There is one block, so a barrier is enough to put the flag after the data.
template <int WordBytes>
__device__ __forceinline__ void send(const Publication& p) {
  using Word = WordOf<WordBytes>;
  wait_for_earlier_kernels();
  for (int i = threadIdx.x; i < p.words; i += blockDim.x) {
    static_cast<Word*>(p.target)[i] = static_cast<const Word*>(p.source)[i];
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    *static_cast<volatile uint32_t*>(p.flag) = 1;
  }
}

}  // namespace

NK_KERNEL(publish, , send, 1)
NK_KERNEL(publish, , send, 2)
NK_KERNEL(publish, , send, 4)
NK_KERNEL(publish, , send, 8)
NK_KERNEL(publish, , send, 16)

}  // namespace nk::tensor
