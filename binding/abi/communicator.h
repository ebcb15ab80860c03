// One rank's NCCL communicator, and the thread that looks after it.
//
// NCCL waits for ever for a rank that has died: in its kernels, and on the host when it first connects to a
// peer. So a watchdog thread aborts the communicator once work has been pending for too long. The aborted
// kernels leave wrong values behind, so from then on every read from the device reports the failure.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "core/device.h"
#include "core/late_failure.h"

namespace nk {

// The part of nccl.h that is used. It is the same in every NCCL 2 since 2.13.
struct Nccl {
  using Comm = struct Opaque*;
  struct UniqueId {
    char bytes[128];
  };

  int (*GetUniqueId)(UniqueId*);
  int (*CommInitRank)(Comm*, int size, UniqueId, int rank);
  int (*CommGetAsyncError)(Comm, int* result);
  int (*CommDestroy)(Comm);
  int (*CommAbort)(Comm);
  const char* (*GetErrorString)(int result);
  const char* (*GetLastError)(Comm);
  int (*AllReduce)(const void* x, void* out, size_t count, int type, int op, Comm, CUstream);
  int (*ReduceScatter)(const void* x, void* out, size_t outCount, int type, int op, Comm, CUstream);
  int (*AllGather)(const void* x, void* out, size_t count, int type, Comm, CUstream);
  int (*Broadcast)(const void* x, void* out, size_t count, int type, int root, Comm, CUstream);
  int (*Send)(const void* x, size_t count, int type, int peer, Comm, CUstream);
  int (*Recv)(void* out, size_t count, int type, int peer, Comm, CUstream);

  // Takes the functions from a library that has been opened.
  explicit Nccl(void* library);
  // The error for a result other than 0.
  Failure failureOf(int result) const;
};

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  using Clock = std::chrono::steady_clock;

  // The device's context must be current.
  Communicator(const Nccl& nccl, std::chrono::milliseconds timeout) : nccl(nccl), timeout_(timeout) {}

  // Starts the thread, which first waits for the other ranks.
  void join(Device& device, Nccl::UniqueId id, int rank, int size);
  // Throws if the communicator has failed.
  bool hasJoined() const;

  // Calls `launch(comm, stream)`, which enqueues NCCL's work on the device's current stream.
  template <class Launch>
  void enqueue(Device& device, Launch launch) {
    int result;
    {
      Calling calling(*this);
      result = launch(comm_, device.stream().handle);
      if (result == 0) watch(device);
    }
    if (result != 0) failure_->raise(nccl.failureOf(result));
    failure_->check();
  }

  // Fails the communicator now, without waiting for the timeout.
  void abort(const std::string& reason) { failure_->raise(Failure("GROUP_FAILED", reason)); }
  // Refuses further work. The thread frees the communicator once the pending work has ended.
  void close() { isClosing_ = true; }
  // Whether that work has ended. If so, reads from the device no longer report the communicator's failure.
  bool finishClosing(Device& device);

  const Nccl nccl;

 private:
  // Keeps the watchdog from freeing the communicator under a call, unless that call is stuck.
  struct Calling {
    explicit Calling(Communicator& owner);
    ~Calling() { owner.isCalling_ = false; }
    Communicator& owner;
  };

  void watch(Device& device);
  void run(CUcontext context, Nccl::UniqueId id, int rank, int size);
  void watchUntilEnd();

  const std::chrono::milliseconds timeout_;
  const std::shared_ptr<LateFailure> failure_ = std::make_shared<LateFailure>();
  // Each captured graph that has a collective holds a copy.
  const std::shared_ptr<int> graphs_ = std::make_shared<int>();
  Nccl::Comm comm_ = nullptr;
  // Follows the newest collective. NCCL runs a communicator's collectives in order, whatever their streams.
  Event newest_;
  std::atomic<Clock::time_point> deadline_;
  std::atomic<bool> hasJoined_ = false, isCalling_ = false, isClosing_ = false, isFreed_ = false;
};

}  // namespace nk
