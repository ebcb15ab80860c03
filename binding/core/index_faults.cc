#include "index_faults.h"

#include <string>

#include "os/failure.h"

namespace nk {

IndexFault* IndexFaults::note(bool forGpu) {
  if (forGpu && !pinned_) {
    pinned_ = std::make_unique<PinnedMemory>(sizeof(IndexFault));
    note_ = new (pinned_->data) IndexFault{};
  }
  return const_cast<IndexFault*>(note_);
}

void IndexFaults::report() {
  note_->raised = 0;
  const std::string index = "Index " + std::to_string(note_->index) + " is out of range";
  const std::string rule =
      "An index must be at least 0, and less than the size of the dimension that it indexes.";
  if (!pinned_) throw Failure("INVALID_ARGUMENT", index + ". " + rule);
  throw Failure(
      "INVALID_ARGUMENT",
      index + " in an earlier call of embedding, gather, indexSelect or scatter on the GPU, so that call's " +
          "result is wrong. " + rule);
}

}  // namespace nk
