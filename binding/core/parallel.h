#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

namespace nk {

using Deadline = std::chrono::steady_clock::time_point;

// Calls work(offset, count) for chunks that cover [0, bytes), on the calling thread and on a pool of helpers.
// Returns when all are done, rethrowing the first exception. No chunk is larger than kMaxChunkBytes.
// Past the deadline, no chunk but the first is started. The result is how many leading bytes were covered.
size_t forEachChunk(size_t bytes, const std::function<void(size_t offset, size_t count)>& work,
                    Deadline deadline = Deadline::max());

constexpr size_t kMaxChunkBytes = 2 << 20;

}  // namespace nk
