#pragma once

#include <cstddef>
#include <functional>

namespace nk {

// Calls work(offset, count) for chunks that cover [0, bytes), on the calling thread and on a pool of helpers.
// Returns when all are done, rethrowing the first exception. No chunk is larger than kMaxChunkBytes.
void forEachChunk(size_t bytes, const std::function<void(size_t offset, size_t count)>& work);

constexpr size_t kMaxChunkBytes = 2 << 20;

}  // namespace nk
