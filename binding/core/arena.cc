#include "arena.h"

#include <algorithm>

namespace nk {

// As the driver aligns its allocations.
constexpr size_t kLoanAlignment = 512;

Arena::Arena(const TensorView& memory) : memory_(memory) {}

std::shared_ptr<Storage> Arena::allocate(size_t bytes) {
  bytes = (std::max<size_t>(bytes, 1) + kLoanAlignment - 1) / kLoanAlignment * kLoanAlignment;
  size_t start = 0;
  for (const auto& [first, end] : loans_) {
    if (start + bytes <= first) break;
    start = end;
  }
  if (start + bytes > static_cast<size_t>(memory_.bytes())) return nullptr;
  loans_[start] = start + bytes;
  peakBytes_ = std::max(peakBytes_, start + bytes);
  auto loan = std::make_shared<Storage>(memory_.storage->device, memory_.data() + start, bytes, nullptr);
  loan->parent = memory_.storage;
  loan->release = [weak = weak_from_this(), start] {
    if (auto arena = weak.lock()) arena->loans_.erase(start);
  };
  return loan;
}

}  // namespace nk
