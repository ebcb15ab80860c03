#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "shared_constants.h"

namespace nk {

class Device;
class Stream;

// Orders the streams of all the threads that share a range of GPU memory, as a storage orders one thread's.
class SharedOrder {
 public:
  explicit SharedOrder(Stream& writer);
  // Safe from any thread.
  void use(Stream& stream, bool writes);

 private:
  std::mutex mutex_;
  std::shared_ptr<Stream> writer_;
  std::vector<std::shared_ptr<Stream>> readers_;
};

// A range of memory, and the streams that still have work on it. Only its runtime's thread touches it.
struct Storage : std::enable_shared_from_this<Storage> {
  Storage(Device& device, void* data, size_t bytes, Stream* writer)
      : device(device), data(data), bytes(bytes), writer(writer) {}
  ~Storage();
  Storage(const Storage&) = delete;

  // Call before enqueuing work on `stream` (null on the CPU). Orders it after every earlier write and,
  // if it writes, after every earlier read, on whichever stream those were. Reads may overlap.
  void use(Stream* stream, bool writes) {
    if (stream != writer || parent || sharedOrder || (writes && !(readers.empty() && hostCopies.empty()))) {
      order(stream, writes);
    }
  }

  // An unfinished read of CPU memory, as a function that completes it. The storage holds it weakly, so
  // dropping the function unregisters it.
  using HostCopy = std::function<void()>;
  void addHostCopy(const std::shared_ptr<HostCopy>& copy);

  Device& device;
  void* const data;
  const size_t bytes;
  // What Device::allocate was asked for, before it rounded that up to `bytes`. Zero for other memory.
  size_t requestedBytes = 0;
  // Set when the memory is not the allocator's. Runs once no work uses it any more.
  std::function<void()> release;
  // Set when the memory is lent by another storage, which then does the ordering.
  std::shared_ptr<Storage> parent;
  // Set once other threads may use the memory. Each has a storage of its own, and this in common.
  std::shared_ptr<SharedOrder> sharedOrder;
  // Set when the memory is another thread's: it keeps the storage that owns the memory alive.
  std::shared_ptr<void> lender;
  // The stream of the last write. It may have read the memory since, which is not recorded.
  Stream* writer;
  // The other streams that have read it since. Each is already ordered after that write.
  std::vector<Stream*> readers;
  // Reads that must be completed before the memory is next written.
  std::vector<std::weak_ptr<HostCopy>> hostCopies;

 private:
  void order(Stream* stream, bool writes);
};

struct TensorView {
  std::shared_ptr<Storage> storage;
  int64_t byteOffset = 0;
  DLDataType dtype{};
  int ndim = 0;
  int64_t shape[kMaxDimensions] = {};
  int64_t strides[kMaxDimensions] = {};  // in elements

  // Takes dtype, shape and strides (contiguous if absent); leaves the storage to the caller.
  static TensorView describe(const DLTensor& tensor);
  void setContiguousStrides();

  char* data() const { return static_cast<char*>(storage->data) + byteOffset; }
  int64_t numel() const;
  int64_t bytes() const { return numel() * (dtype.bits / 8); }
  bool isContiguous() const;
  // Borrows this view's shape and strides.
  DLTensor toDLTensor() const;
};

}  // namespace nk
