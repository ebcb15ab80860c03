#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "os/failure.h"

namespace nk {

// The failure of work that has already been enqueued. Any thread may raise it, and the first one stands.
class LateFailure {
 public:
  void raise(const Failure& failure) {
    std::call_once(once_, [&] { failure_ = failure; });
    raised_ = true;
  }

  bool raised() const { return raised_; }

  void check() const {
    if (raised_) throw *failure_;
  }

 private:
  std::once_flag once_;
  std::optional<Failure> failure_;
  std::atomic<bool> raised_ = false;
};

}  // namespace nk
