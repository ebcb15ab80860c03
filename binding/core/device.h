#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "allocator.h"
#include "arena.h"
#include "collector.h"
#include "index_faults.h"
#include "launch/gpu.h"
#include "mailbox.h"
#include "shared_constants.h"
#include "staging.h"
#include "storage.h"
#include "stream.h"

namespace nk {

class Graph;
class Runtime;

// The CPU or one GPU, as one JavaScript environment sees it. Environments share only the primary context.
class Device {
 public:
  Device(Runtime& runtime, int ordinal);
  ~Device();
  Device(const Device&) = delete;

  bool isCuda() const { return ordinal != kCpu; }
  std::string name() const { return isCuda() ? "cuda:" + std::to_string(ordinal) : "cpu"; }
  DLDevice toDLDevice() const { return isCuda() ? DLDevice{kDLCUDA, ordinal} : DLDevice{kDLCPU, 0}; }

  // Makes the context current on this thread. Other addons may change it, so every entry point does this.
  void activate() const {
    if (context_) check(driver.cuCtxSetCurrent(context_), "selecting the GPU");
  }

  // Where work goes now; null on the CPU.
  Stream* currentStream() const { return current_; }
  Stream& stream() const { return *current_; }
  void setStream(Stream& stream) { current_ = &stream; }
  // Streams live as long as the device, because storages point at them. Index 0 is the default stream.
  std::vector<std::shared_ptr<Stream>> streams;
  Stream& captureStream();
  // Throws if this device is being captured. `what` is the subject of the message.
  void refuseInCapture(const char* what) const;
  // Throws if another device is being captured, since its graph would leave out the work on this one.
  void refuseInOtherCapture() const;
  // Runs kernel code. If that throws after a GPU fault, the error is replaced by CONTEXT_LOST.
  template <class Work>
  void blameFaults(Work work) const {
    try {
      work();
    } catch (...) {
      checkContext();
      throw;
    }
  }
  // Runs an op that takes indices, and gives it the place to note one that is out of range.
  template <class Work>
  void checkingIndices(Work work) {
    work(indexFaults.note(isCuda()));
    if (!isCuda()) indexFaults.check();
  }

  // The memory is uninitialised, and ready for use on the current stream.
  std::shared_ptr<Storage> allocate(size_t bytes);
  // Gives `view`, whose dtype and shape are set, new contiguous storage.
  void allocate(TensorView& view);
  // As allocate, but for the given stream, and bypassing any graph capture.
  std::shared_ptr<Storage> allocateFor(Stream* stream, size_t bytes);
  // Wraps memory that someone else owns. `release` runs once it is unreferenced and no work uses it.
  std::shared_ptr<Storage> borrow(void* data, std::function<void()> release);
  // As borrow, for memory that only the returned storage keeps alive. Its size counts towards triggering the
  // next garbage collection.
  std::shared_ptr<Storage> adopt(void* data, size_t bytes, std::function<void()> release);

  // Runs `action` once the work now on `stream` is done, from a later call of reap.
  void retire(Stream* stream, std::function<void()> action);
  void reap();
  // As reap, but blocks until every action has run.
  void drain();

  Runtime& runtime;
  const int ordinal;
  Allocator allocator;
  Staging staging;
  Mailboxes mailboxes{*this};
  IndexFaults indexFaults;
  // Made by gpuOf.
  std::unique_ptr<Gpu> gpu;
  // The graph being captured, if any.
  std::shared_ptr<Graph> capture;
  // While this is set, `allocate` takes from it whatever fits.
  std::shared_ptr<Arena> arena;

 private:
  struct Retired {
    Event event;
    std::function<void()> action;
  };

  void checkContext() const;
  void* allocateFresh(Stream* stream, size_t bytes);

  CUcontext context_ = nullptr;
  size_t totalBytes_ = 0;
  Stream* current_ = nullptr;
  std::shared_ptr<Stream> captureStream_;
  std::list<Retired> retired_;
  Collector collector_;
};

}  // namespace nk
