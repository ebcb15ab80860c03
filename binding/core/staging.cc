#include "staging.h"

namespace nk {

constexpr size_t kMaxPooledBytes = 64 << 20;
constexpr size_t kMaxPooledBuffers = 64;

PinnedMemory::PinnedMemory(size_t bytes) : bytes(bytes) {
  check(driver.cuMemHostAlloc(reinterpret_cast<void**>(&data), bytes,
                              CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
        "allocating pinned host memory");
}

PinnedMemory::~PinnedMemory() { driver.cuMemFreeHost(data); }

Staging::Buffer::~Buffer() {
  if (held) driver.cuEventSynchronize(idle.handle);
}

void Staging::Buffer::holdFor(const Stream& stream) {
  idle.record(stream);
  held = true;
}

std::shared_ptr<Staging::Buffer> Staging::take(size_t bytes) {
  size_t size = 8192;
  while (size < bytes) size *= 2;

  std::shared_ptr<Buffer> busy;
  bool hasSize = false;
  for (auto& buffer : buffers_) {
    if (buffer->bytes != size) continue;
    hasSize = true;
    if (buffer.use_count() > 1) continue;
    buffer->held = buffer->held && !buffer->idle.done();
    if (!buffer->held) return buffer;
    if (!busy) busy = buffer;
  }
  // Uploads that outrun the GPU wait here, as launches do when the driver's queue is full.
  if (busy && (totalBytes_ >= kMaxPooledBytes || buffers_.size() >= kMaxPooledBuffers)) {
    check(driver.cuEventSynchronize(busy->idle.handle), "waiting for the GPU");
    return busy;
  }
  auto fresh = std::make_shared<Buffer>(size);
  // A burst of reads may need any number of buffers. Past its limit, the pool keeps a new one only if it has
  // none of that size.
  if (totalBytes_ >= kMaxPooledBytes && hasSize) return fresh;
  totalBytes_ += size;
  return buffers_.emplace_back(std::move(fresh));
}

}  // namespace nk
