#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <stdexcept>

#include "primitives/launch.cuh"
#include "tensor/operations.h"

namespace nk::tensor {

namespace {

constexpr int kThreads = 256;
constexpr int kElementsPerThread = 4;
constexpr int kTile = 64;

// A block takes a run of consecutive elements. Each thread loads all of its share before it stores any.
template <class Index, class Element>
__global__ void forEachKernel(const __grid_constant__ Walk walk, Element element) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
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

// A copy whose source is contiguous down the columns, and whose target along the rows.
struct Transpose {
  int64_t rows, columns;
  Offsets rowStride, columnStride;
  Walk matrices;
};

// A block takes one tile through shared memory, so that both its reads and its writes are coalesced.
template <class Word>
__global__ void transposeKernel(const __grid_constant__ Transpose plan, Move<Word> element) {
  __shared__ Word tile[kTile][kTile + 1];
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const uint32_t across = (plan.columns - 1) / kTile + 1, down = (plan.rows - 1) / kTile + 1;
  const int64_t column = int64_t{blockIdx.x % across} * kTile,
                row = int64_t{blockIdx.x / across % down} * kTile;
  const Offsets matrix = plan.matrices.offsets(blockIdx.x / across / down);
  const int lane = threadIdx.x % kTile;
#pragma unroll
  for (int step = 0; step < kTile; step += kThreads / kTile) {
    const int i = step + threadIdx.x / kTile;
    if (row + lane < plan.rows && column + i < plan.columns) {
      tile[i][lane] = element.load(matrix.source + (column + i) * plan.columnStride.source + row + lane, 0);
    }
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kThreads / kTile) {
    const int i = step + threadIdx.x / kTile;
    if (row + i < plan.rows && column + lane < plan.columns) {
      element.store(matrix.target + (row + i) * plan.rowStride.target + column + lane, tile[lane][i]);
    }
  }
}

// One block, so that a barrier is enough to put the flag after the data.
template <class Word>
__global__ void publishKernel(volatile uint32_t* flag, Word* target, const Word* source, int count) {
  wait_for_earlier_kernels();
  for (int i = threadIdx.x; i < count; i += blockDim.x) target[i] = source[i];
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    *flag = 1;
  }
}

template <auto Kernel, class... Arguments>
void run(const DLTensor& tensor, int64_t blocks, int threads, const Arguments&... arguments) {
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, tensor.device.device_id));
  DeviceTraits device;
  cudaError_t error = current_device_traits(&device);
  if (!error) error = launch<Kernel>(device, {dim3(blocks), threads}, stream, arguments...);
  if (error) throw std::runtime_error(cudaGetErrorString(error));
}

// Gives false, having done nothing, if this is no transposition or its sides are too short for tiles to pay.
template <class Word>
bool transpose(const Walk& walk, const DLTensor& target, Move<Word> element) {
  int dim = 0;
  while (dim < walk.ndim && walk.strides[dim].source != 1) ++dim;
  if (dim == 0 || dim == walk.ndim || walk.strides[0].target != 1) return false;
  if (std::min(walk.shape[0], walk.shape[dim]) < kTile / 4) return false;
  Transpose plan{walk.shape[dim], walk.shape[0], walk.strides[dim], walk.strides[0], walk};
  plan.matrices.shape[0] = plan.matrices.shape[dim] = 1;
  int64_t tiles = ((plan.rows - 1) / kTile + 1) * ((plan.columns - 1) / kTile + 1);
  run<transposeKernel<Word>>(target, walk.count / (plan.rows * plan.columns) * tiles, kThreads, plan,
                             element);
  return true;
}

}  // namespace

template <class Element>
void forEach(const Walk& walk, const DLTensor& target, Element element) {
  using Word = decltype(element.load(0, 0));
  if constexpr (std::is_same_v<Element, Move<Word>> && sizeof(Word) <= 8) {
    if (transpose(walk, target, element)) return;
  }
  int64_t blocks = (walk.count - 1) / (kThreads * kElementsPerThread) + 1;
  if (walk.count <= INT32_MAX) {
    run<forEachKernel<uint32_t, Element>>(target, blocks, kThreads, walk, element);
  } else {
    run<forEachKernel<uint64_t, Element>>(target, blocks, kThreads, walk, element);
  }
}

void publish(const DLTensor& source, void* mailbox) {
  int bytes = Walk(source, source).count * (source.dtype.bits / 8);
  auto send = [&](auto word) {
    using Word = decltype(word);
    int count = bytes / sizeof(Word);
    run<publishKernel<Word>>(source, 1, std::min(count, 1024), static_cast<uint32_t*>(mailbox),
                             reinterpret_cast<Word*>(static_cast<char*>(mailbox) + 16),
                             static_cast<const Word*>(source.data), count);
  };
  uintptr_t bits = reinterpret_cast<uintptr_t>(source.data) | bytes | 16;
  int alignment = bits & -bits;
  alignment == 16 ? send(Bytes16{}) : withWord(alignment, send);
}

}  // namespace nk::tensor
