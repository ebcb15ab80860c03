#include "collector.h"

#include <algorithm>

#include "runtime.h"

namespace nk {

constexpr size_t kSlackBlocks = 16384;
constexpr size_t kMaxPatience = 8;

bool Collector::isDue(const Allocator& allocator) {
  survivingBytes_ = std::min(survivingBytes_, allocator.liveBytes);
  survivingBlocks_ = std::min(survivingBlocks_, allocator.liveBlocks);
  // The thresholds grow with what survived the last collection, so that building up N live tensors takes
  // O(log N) collections.
  return allocator.liveBytes - survivingBytes_ > std::max(slackBytes_ * patience_, survivingBytes_ / 2) ||
         allocator.liveBlocks - survivingBlocks_ > std::max(kSlackBlocks * patience_, survivingBlocks_);
}

void Collector::collect(Runtime& runtime, const Allocator& allocator) {
  auto start = std::chrono::steady_clock::now();
  runtime.collectGarbage();
  auto end = std::chrono::steady_clock::now();
  bool costly = (end - start) * 10 > start - lastEnd_;
  patience_ = std::clamp<size_t>(costly ? patience_ * 2 : patience_ / 2, 1, kMaxPatience);
  lastEnd_ = end;
  survivingBytes_ = allocator.liveBytes;
  survivingBlocks_ = allocator.liveBlocks;
}

}  // namespace nk
