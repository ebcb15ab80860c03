#include "allocator.h"

#include <algorithm>

#include "os/system.h"
#include "stream.h"

namespace nk {

size_t Allocator::sizeClass(size_t bytes) {
  constexpr size_t kLargestStep = 8 << 20;
  size_t step = 512;
  while (step * 32 <= bytes && step < kLargestStep) step *= 2;
  return std::max((bytes + step - 1) & -step, step);
}

void Allocator::countTaken(size_t bytes) {
  liveBytes += bytes;
  liveBlocks += 1;
  peakBytes = std::max(peakBytes, liveBytes);
}

void* Allocator::takeCached(size_t bytes, Stream* stream) {
  if (!stream) return nullptr;
  auto& blocks = cache_[stream][bytes];
  if (blocks.empty()) return nullptr;
  void* block = blocks.back();
  blocks.pop_back();
  cachedBytes -= bytes;
  countTaken(bytes);
  return block;
}

void* Allocator::takeFresh(size_t bytes, Stream* stream) {
  void* block = nullptr;
  if (stream) {
    CUresult result = driver.cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&block), bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(result, "allocating memory");
  } else {
    block = system::allocate(bytes);
  }
  if (block) countTaken(bytes);
  return block;
}

void Allocator::give(void* block, size_t bytes, Stream* stream) {
  liveBytes -= bytes;
  liveBlocks -= 1;
  if (!stream) return system::release(block);
  cache_[stream][bytes].push_back(block);
  cachedBytes += bytes;
}

void Allocator::trim() {
  // Errors are left to the next call that can report them: this also runs at teardown.
  for (auto& [stream, sizes] : cache_) {
    driver.cuStreamSynchronize(stream->handle);
    for (auto& [bytes, blocks] : sizes) {
      for (void* block : blocks) driver.cuMemFree(reinterpret_cast<CUdeviceptr>(block));
    }
  }
  cache_.clear();
  cachedBytes = 0;
}

}  // namespace nk
