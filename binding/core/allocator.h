#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

namespace nk {

class Stream;

// One device's caching allocator. A freed GPU block is cached for the stream that used it last: later work on
// that stream runs after the earlier work, so it can reuse the block at once. CPU blocks (no stream) are not
// cached.
class Allocator {
 public:
  // At least sixteen sizes per power of two, so rounding wastes under 6.25% (or 512 bytes), and under 8 MiB.
  static size_t sizeClass(size_t bytes);

  // `bytes` is a size class. Both give null when they have no block.
  void* takeCached(size_t bytes, Stream* stream);
  void* takeFresh(size_t bytes, Stream* stream);
  void give(void* block, size_t bytes, Stream* stream);
  // Returns the cache to the driver. Blocks until the work on it is done.
  void trim();
  void countTaken(size_t bytes);

  size_t liveBytes = 0;
  size_t liveBlocks = 0;
  size_t peakBytes = 0;
  size_t cachedBytes = 0;

 private:
  std::unordered_map<Stream*, std::unordered_map<size_t, std::vector<void*>>> cache_;
};

}  // namespace nk
