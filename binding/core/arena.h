#pragma once

#include <map>
#include <memory>

#include "storage.h"

namespace nk {

// Lends parts of one storage, each at the lowest offset where it fits. The same allocations in the same order
// get the same addresses, whatever their sizes, so any number of graphs and eager passes can share the
// memory.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  explicit Arena(const TensorView& memory);

  // Null if there is no room.
  std::shared_ptr<Storage> allocate(size_t bytes);
  // Where the furthest part that was ever lent ends.
  size_t peakBytes() const { return peakBytes_; }

 private:
  const TensorView memory_;
  // The start and the end of each part that is lent now.
  std::map<size_t, size_t> loans_;
  size_t peakBytes_ = 0;
};

}  // namespace nk
