#pragma once

#include <memory>
#include <vector>

#include "stream.h"

namespace nk {

// Page-locked host memory, which every GPU can reach at the same address. A context must be current.
struct PinnedMemory {
  explicit PinnedMemory(size_t bytes);
  ~PinnedMemory();
  PinnedMemory(const PinnedMemory&) = delete;

  char* data = nullptr;
  const size_t bytes;
};

// Pinned buffers for copies that are enqueued on a stream.
class Staging {
 public:
  struct Buffer : PinnedMemory {
    using PinnedMemory::PinnedMemory;
    ~Buffer();
    // The buffer is not handed out again before the work now on the stream is done.
    void holdFor(const Stream& stream);

    Event idle;
    bool held = false;
  };

  // The caller has the buffer to itself for as long as it keeps the pointer.
  std::shared_ptr<Buffer> take(size_t bytes);

 private:
  std::vector<std::shared_ptr<Buffer>> buffers_;
  size_t totalBytes_ = 0;
};

}  // namespace nk
