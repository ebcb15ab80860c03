// Reports an index that an op found to be out of range.
#pragma once

#include <memory>
#include <vector>

#include "late_failure.h"
#include "launch/index_fault.h"
#include "staging.h"

namespace nk {

// A CPU op is checked when it returns. A GPU op has not run by then, so the device is checked whenever a read
// or a wait for a stream completes.
class IndexFaults {
 public:
  // Where ops note a fault. For a GPU that is pinned memory, which is allocated on first use.
  IndexFault* note(bool forGpu);

  // Throws once for the faults that have been noted since the last check.
  void check() {
    for (const auto& failure : others) failure->check();
    if (note_->raised) report();
  }

  // Failures of other work on the device, which every check reports for as long as they are listed here.
  std::vector<std::shared_ptr<LateFailure>> others;

 private:
  [[noreturn]] void report();

  IndexFault own_{};
  std::unique_ptr<PinnedMemory> pinned_;
  volatile IndexFault* note_ = &own_;
};

}  // namespace nk
