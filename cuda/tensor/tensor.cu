#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <stdexcept>

#include "tensor/operations.h"

namespace nk::tensor {

namespace {

constexpr int kThreads = 256;
constexpr int kElementsPerThread = 4;

// A block takes a run of consecutive elements. Each thread loads all of its share before it stores any.
template <class Index, class Element>
__global__ void forEachKernel(const __grid_constant__ Walk walk, Element element) {
  const Index first = Index{blockIdx.x} * (kThreads * kElementsPerThread) + threadIdx.x;
  int64_t targets[kElementsPerThread];
  decltype(element.load(0, 0)) values[kElementsPerThread];
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    Index number = first + i * kThreads;
    if (number >= walk.count) break;
    Offsets offsets = walk.offsets(number);
    targets[i] = offsets.target;
    values[i] = element.load(offsets.source, number);
  }
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    if (first + i * kThreads < walk.count) element.store(targets[i], values[i]);
  }
}

// One block, so that a barrier is enough to put the flag after the data.
template <class Word>
__global__ void publishKernel(volatile uint32_t* flag, Word* target, const Word* source, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) target[i] = source[i];
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    *flag = 1;
  }
}

cudaStream_t streamOf(const DLTensor& tensor) {
  return static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, tensor.device.device_id));
}

void checkLaunch() {
  if (cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace

template <class Element>
void forEach(const Walk& walk, const DLTensor& target, Element element) {
  auto kernel = walk.count <= INT32_MAX ? forEachKernel<uint32_t, Element> : forEachKernel<uint64_t, Element>;
  unsigned blocks = (walk.count - 1) / (kThreads * kElementsPerThread) + 1;
  kernel<<<blocks, kThreads, 0, streamOf(target)>>>(walk, element);
  checkLaunch();
}

void publish(const DLTensor& source, void* mailbox) {
  int bytes = Walk(source, source).count * (source.dtype.bits / 8);
  auto launch = [&](auto word) {
    using Word = decltype(word);
    int count = bytes / sizeof(Word);
    int threads = std::min(count, 1024);
    publishKernel<<<1, threads, 0, streamOf(source)>>>(
        static_cast<uint32_t*>(mailbox), reinterpret_cast<Word*>(static_cast<char*>(mailbox) + 16),
        static_cast<const Word*>(source.data), count);
  };
  uintptr_t bits = reinterpret_cast<uintptr_t>(source.data) | bytes | 16;
  int alignment = bits & -bits;
  alignment == 16 ? launch(Bytes16{}) : withWord(alignment, launch);
  checkLaunch();
}

}  // namespace nk::tensor
