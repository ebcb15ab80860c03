#include "bulk_copy.h"

#include <cstring>
#include <map>
#include <mutex>

#include "os/system.h"

namespace nk {

namespace {

// A pinned buffer and a stream, which carry one chunk to or from a GPU. Lanes are pooled for all JavaScript
// environments, and last as long as the process.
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

  void start(void* target, const void* source, size_t bytes) {
    check(driver.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(target), reinterpret_cast<CUdeviceptr>(source),
                               bytes, stream_),
          "copying a tensor");
  }

  void finish() { check(driver.cuStreamSynchronize(stream_), "copying a tensor"); }

  PinnedMemory buffer{kMaxChunkBytes};

 private:
  Lane() { check(driver.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream"); }

  CUstream stream_;
};

}  // namespace

void bulkWrite(const Device& device, char* target, size_t bytes, const Producer& produce) {
  forEachChunk(bytes, [&](size_t offset, size_t count) {
    if (!device.isCuda()) return produce(target + offset, offset, count);
    auto lane = Lane::take(device);
    produce(lane->buffer.data, offset, count);
    lane->start(target + offset, lane->buffer.data, count);
    lane->finish();
  });
}

size_t bulkRead(const Device& device, const char* source, size_t bytes, char* host, Deadline deadline) {
  system::preferHugePages(host, bytes);
  auto readChunk = [&](size_t offset, size_t count) {
    auto lane = device.isCuda() ? Lane::take(device) : nullptr;
    if (lane) lane->start(lane->buffer.data, source + offset, count);
    system::prepareForWriting(host + offset, count);
    if (lane) lane->finish();
    std::memcpy(host + offset, lane ? lane->buffer.data : source + offset, count);
  };
  return forEachChunk(bytes, readChunk, deadline);
}

}  // namespace nk
