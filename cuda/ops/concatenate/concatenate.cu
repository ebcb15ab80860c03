// A block copies a run of consecutive words of one source. Each thread loads its share before it stores any.
#include "concatenate.h"
#include "launch/kernel.cuh"

namespace nk::concatenate {
namespace {

template <int Bytes>
__device__ __forceinline__ void copy_run(const Params& p) {
  using Word = std::conditional_t<(Bytes < 4), std::conditional_t<Bytes == 1, uint8_t, uint16_t>,
                                  std::conditional_t<Bytes == 4, uint32_t, uint4>>;
  int index = 0;
  int64_t first_block = 0;
  while (blockIdx.x >= p.parts[index].end_block) first_block = p.parts[index++].end_block;
  const Part& part = p.parts[index];
  const int64_t first = (blockIdx.x - first_block) * (kThreads * kWordsPerThread) + threadIdx.x;
  const int64_t count = p.rows * part.row_words;
  follow_earlier_kernels();

  Word words[kWordsPerThread];
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (first + i * kThreads < count) words[i] = static_cast<const Word*>(part.source)[first + i * kThreads];
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int64_t number = first + i * kThreads;
    if (number >= count) break;
    const int64_t row = static_cast<uint64_t>(number) / static_cast<uint64_t>(part.row_words);
    static_cast<Word*>(part.target)[number + row * (p.out_row_words - part.row_words)] = words[i];
  }
}

}  // namespace

NK_KERNEL(concatenate, , copy_run, 1)
NK_KERNEL(concatenate, , copy_run, 2)
NK_KERNEL(concatenate, , copy_run, 4)
NK_KERNEL(concatenate, , copy_run, 16)

}  // namespace nk::concatenate
