#include "parallel.h"

#include <algorithm>
#include <atomic>

#include "cpu/threads.h"

namespace nk {

namespace {

// On an H100 host, 8 threads with 2 MiB each move 256 MiB up in 8 ms and down in 14; more gain little.
constexpr size_t kMaxThreads = 8;
constexpr size_t kMinChunkBytes = 256 << 10;

}  // namespace

size_t forEachChunk(size_t bytes, const std::function<void(size_t, size_t)>& work, Deadline deadline) {
  if (bytes <= kMinChunkBytes) {
    work(0, bytes);
    return bytes;
  }
  // Leaves a core to the event loop.
  const size_t threads = std::clamp<size_t>(cpu::thread_count(), 2, kMaxThreads + 1) - 1;
  size_t chunk = kMinChunkBytes;
  while (chunk < kMaxChunkBytes && chunk * threads * 2 <= bytes) chunk *= 2;
  std::atomic<size_t> next = 0;
  const auto isOverdue = [&] { return next > 0 && std::chrono::steady_clock::now() > deadline; };
  cpu::run_on_threads(std::min(threads, (bytes - 1) / chunk + 1), [&] {
    try {
      for (size_t offset; !isOverdue() && (offset = next.fetch_add(chunk)) < bytes;)
        work(offset, std::min(chunk, bytes - offset));
    } catch (...) {
      next = bytes;
      throw;
    }
  });
  return std::min<size_t>(next, bytes);
}

}  // namespace nk
