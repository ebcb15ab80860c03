#include "communicator.h"

#include <thread>

#include "core/graph.h"
#include "os/system.h"

namespace nk {

namespace {

using namespace std::chrono_literals;

constexpr auto kWatchInterval = 10ms;
// A call that has lasted this long is waiting for a peer, and only an abort will end it.
constexpr auto kLongestCall = 1s;

}  // namespace

Nccl::Nccl(void* library) {
  auto bind = [&]<class Function>(Function& function, const std::string& name) {
    function = reinterpret_cast<Function>(system::findSymbol(library, name));
    if (!function) throw Failure("LOAD_FAILED", "This NCCL is too old: it has no " + name + ".");
  };
#define NK_BIND(name) bind(name, "nccl" #name)
  NK_BIND(GetUniqueId), NK_BIND(CommInitRank), NK_BIND(CommGetAsyncError), NK_BIND(CommDestroy);
  NK_BIND(CommAbort), NK_BIND(GetErrorString), NK_BIND(GetLastError), NK_BIND(AllReduce);
  NK_BIND(ReduceScatter), NK_BIND(AllGather), NK_BIND(Broadcast), NK_BIND(Send), NK_BIND(Recv);
#undef NK_BIND
}

Failure Nccl::failureOf(int result) const {
  return Failure("GROUP_FAILED",
                 std::string("NCCL failed: ") + GetErrorString(result) + ". " + GetLastError(nullptr));
}

void Communicator::join(Device& device, Nccl::UniqueId id, int rank, int size) {
  CUcontext context;
  check(driver.cuCtxGetCurrent(&context), "selecting the GPU");
  device.indexFaults.others.push_back(failure_);
  std::thread(&Communicator::run, shared_from_this(), context, id, rank, size).detach();
}

bool Communicator::hasJoined() const {
  failure_->check();
  return hasJoined_;
}

Communicator::Calling::Calling(Communicator& owner) : owner(owner) {
  owner.deadline_ = Clock::now() + owner.timeout_;
  // The flag is set before the checks. The watchdog does the reverse, so one of the two sees the other.
  owner.isCalling_ = true;
  if (!owner.isClosing_ && !owner.failure_->raised()) return;
  owner.isCalling_ = false;
  owner.failure_->check();
  throw Failure("DISPOSED", "This group has been closed.");
}

void Communicator::watch(Device& device) {
  if (!device.capture) return newest_.record(device.stream());
  device.capture->aroundReplay.try_emplace(
      this, [self = shared_from_this(), counted = graphs_, &device](const std::function<void()>& replay) {
        Calling calling(*self);
        replay();
        self->newest_.record(device.stream());
      });
}

void Communicator::run(CUcontext context, Nccl::UniqueId id, int rank, int size) {
  driver.cuCtxSetCurrent(context);
  if (int result = nccl.CommInitRank(&comm_, size, id, rank)) return failure_->raise(nccl.failureOf(result));
  hasJoined_ = true;
  watchUntilEnd();
  for (auto end = Clock::now() + kLongestCall; isCalling_ && Clock::now() < end;)
    std::this_thread::sleep_for(kWatchInterval);
  failure_->raised() ? nccl.CommAbort(comm_) : nccl.CommDestroy(comm_);
  isFreed_ = true;
}

void Communicator::watchUntilEnd() {
  for (; !failure_->raised(); std::this_thread::sleep_for(kWatchInterval)) {
    const bool wasClosing = isClosing_;
    const bool isPending = isCalling_ || driver.cuEventQuery(newest_.handle) == CUDA_ERROR_NOT_READY;
    if (wasClosing && !isPending) return;
    if (int result = 0; nccl.CommGetAsyncError(comm_, &result) == 0 && result != 0) {
      failure_->raise(nccl.failureOf(result));
    } else if (isPending && Clock::now() > deadline_.load()) {
      abort("A collective did not finish within " + std::to_string(timeout_.count()) +
            " ms. Another rank has stopped, or has not made the same call.");
    }
  }
}

bool Communicator::finishClosing(Device& device) {
  // NCCL frees a communicator only after its graphs are gone, which is up to the program.
  const bool isHeld = graphs_.use_count() > 1 || failure_->raised();
  if (hasJoined_ && !isFreed_ && !(isHeld && newest_.done())) return false;
  std::erase(device.indexFaults.others, failure_);
  return true;
}

}  // namespace nk
