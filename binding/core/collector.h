#pragma once

#include <chrono>
#include <cstddef>

namespace nk {

class Allocator;
class Runtime;

// Decides when to collect undisposed tensors. V8 sees them as tiny objects, and runs no finaliser until
// the event loop turns, so left alone a synchronous loop would fill the device.
class Collector {
 public:
  explicit Collector(size_t slackBytes) : slackBytes_(slackBytes) {}

  bool isDue(const Allocator& allocator);
  void collect(Runtime& runtime, const Allocator& allocator);

 private:
  size_t slackBytes_;
  // Multiplies the slack. It grows while collections take over a tenth of the time.
  size_t patience_ = 1;
  size_t survivingBytes_ = 0;
  size_t survivingBlocks_ = 0;
  std::chrono::steady_clock::time_point lastEnd_;
};

}  // namespace nk
