#include "bulk_copy.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "system.h"

namespace nk {

namespace {

// On an H100 host, 8 threads with 2 MiB each move 256 MiB up in 8 ms and down in 14; more gain little.
constexpr size_t kMaxThreads = 8;
constexpr size_t kMaxChunk = 2 << 20;
constexpr size_t kMinChunk = 1 << 20;

// One thread's way to a GPU. Lanes are shared by all environments, and last as long as the process.
class Lane {
 public:
  static std::shared_ptr<Lane> take(const Device& device) {
    static auto& mutex = *new std::mutex;
    static auto& spare = *new std::multimap<int, Lane*>;
    device.activate();
    std::unique_lock lock(mutex);
    auto node = spare.extract(device.ordinal);
    lock.unlock();
    return {node ? node.mapped() : new Lane, [ordinal = device.ordinal](Lane* lane) {
              std::lock_guard lock(mutex);
              spare.emplace(ordinal, lane);
            }};
  }

  void move(void* target, const void* source, size_t bytes) {
    check(driver.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(target), reinterpret_cast<CUdeviceptr>(source),
                               bytes, stream_),
          "copying a tensor");
    check(driver.cuStreamSynchronize(stream_), "copying a tensor");
  }

  PinnedMemory buffer{kMaxChunk};

 private:
  Lane() { check(driver.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream"); }

  CUstream stream_;
};

// Calls work(lane, offset, count) for each chunk. The lane is null on the CPU.
void forEachChunk(const Device& device, size_t bytes,
                  const std::function<void(Lane*, size_t, size_t)>& work) {
  // Leaves a core to the event loop.
  static const size_t maxThreads =
      std::clamp<size_t>(std::thread::hardware_concurrency(), 2, kMaxThreads + 1) - 1;
  size_t chunk = bytes >= maxThreads * kMaxChunk ? kMaxChunk : kMinChunk;
  std::atomic<size_t> next{0};
  auto run = [&] {
    auto lane = device.isCuda() ? Lane::take(device) : nullptr;
    for (size_t offset; (offset = next.fetch_add(chunk)) < bytes;) {
      work(lane.get(), offset, std::min(chunk, bytes - offset));
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < maxThreads && i * chunk < bytes; ++i)
    helpers.push_back(std::async(std::launch::async, run));
  run();
  for (auto& helper : helpers) helper.get();
}

}  // namespace

void bulkWrite(const Device& device, char* target, size_t bytes, const Producer& produce) {
  forEachChunk(device, bytes, [&](Lane* lane, size_t offset, size_t count) {
    produce(lane ? lane->buffer.data : target + offset, offset, count);
    if (lane) lane->move(target + offset, lane->buffer.data, count);
  });
}

void bulkRead(const Device& device, const char* source, size_t bytes, char* host) {
  system::preferHugePages(host, bytes);
  forEachChunk(device, bytes, [&](Lane* lane, size_t offset, size_t count) {
    if (lane) lane->move(lane->buffer.data, source + offset, count);
    std::memcpy(host + offset, lane ? lane->buffer.data : source + offset, count);
  });
}

}  // namespace nk
