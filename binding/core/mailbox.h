// How JavaScript talks to a kernel while it runs. lib/runtime/tensor/mailbox.ts is the other half.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "staging.h"

namespace nk {

// 32-bit words of pinned host memory. Word 0 is the host's request to the kernel, or zero.
class Mailbox {
 public:
  // For kernels on the device's current stream.
  Mailbox(Device& device, size_t words);
  ~Mailbox();

  std::atomic_ref<int32_t> word(size_t index) const;
  // Sets word 0, unless it already holds a request.
  void request(int32_t value) const;

  Stream& stream;
  const std::shared_ptr<PinnedMemory> memory;
  // If not zero, the request that makes the running kernel end early and so give way to other work.
  int32_t yieldRequest = 0;
};

// A device's mailboxes. A persistent kernel fills every multiprocessor, so kernels on other streams cannot
// start until it ends. This class asks it to end early when such work is enqueued. Work on a stream that has
// a mailbox does not count, or two persistent kernels would interrupt each other at every step.
class Mailboxes {
 public:
  explicit Mailboxes(Device& device) : device_(device) {}

  // Sends `request` if other work is already waiting, or else as soon as some is enqueued.
  void yieldToOthers(Mailbox& mailbox, int32_t request);
  // Call before enqueuing on the device's current stream.
  void noteWork() {
    if (anyYields_) yieldToCurrentStream();
  }

 private:
  friend Mailbox;

  bool hasMailbox(const Stream& stream) const;
  void yieldToCurrentStream();

  Device& device_;
  std::vector<Mailbox*> all_;
  bool anyYields_ = false;
};

}  // namespace nk
