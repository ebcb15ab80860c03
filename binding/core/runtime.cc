#include "runtime.h"

#include <utility>

#include "os/failure.h"

namespace nk {

namespace {

// A closed runtime has no thread, so whichever thread touches it holds this. All have the same one, because
// closed runtimes may hold each other's memory, and locks of their own could be taken in opposite orders.
std::recursive_mutex& closedRuntimesMutex() {
  static auto& mutex = *new std::recursive_mutex;
  return mutex;
}

}  // namespace

Runtime::~Runtime() = default;

Device& Runtime::open(int ordinal) {
  if (ordinal != kCpu) {
    openDriver();
    if (ordinal < 0 || ordinal >= driver.deviceCount) {
      throw Failure("NO_DEVICE", "There is no cuda:" + std::to_string(ordinal) + ".");
    }
  }
  size_t index = ordinal + 1;
  if (index >= devices_.size()) devices_.resize(index + 1);
  devices_[index] = std::make_unique<Device>(*this, ordinal);
  return *devices_[index];
}

Device& Runtime::device(DLDevice device) {
  if (device.device_type == kDLCPU) return this->device(kCpu);
  if (device.device_type == kDLCUDA && device.device_id >= 0) return this->device(device.device_id);
  throw Failure("DEVICE_MISMATCH", "DLPack device type " + std::to_string(device.device_type) +
                                       " is not supported; only CPU (1) and CUDA (2) memory is.");
}

uint32_t Runtime::track(Napi::Object owner) {
  if (spareSlots_.empty()) {
    spareSlots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  uint32_t index = spareSlots_.back();
  NAPI_THROW_IF_FAILED(env, napi_create_reference(env, owner, 0, &slots_[index].owner), 0);
  spareSlots_.pop_back();
  return index;
}

void Runtime::sweep() {
  Napi::HandleScope scope(env);
  for (uint32_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    napi_value owner = nullptr;
    if (!slot.owner || napi_get_reference_value(env, slot.owner, &owner) != napi_ok || owner) continue;
    napi_delete_reference(env, slot.owner);
    slot = {};
    spareSlots_.push_back(index);
  }
  reap();
}

void Runtime::reap() {
  {
    std::vector<std::shared_ptr<void>> dropped;
    std::lock_guard lock(dropMutex_);
    dropped.swap(dropped_);
  }
  for (auto& device : devices_) {
    if (device) device->reap();
  }
}

void Runtime::collectGarbage() {
  // V8 answers a huge rise in external memory with an immediate full collection. Unlike gc(), this needs
  // no command-line flag.
  constexpr int64_t kPressure = int64_t{1} << 40;
  Napi::MemoryManagement::AdjustExternalMemory(env, kPressure);
  Napi::MemoryManagement::AdjustExternalMemory(env, -kPressure);
  sweep();
}

void Runtime::dropFromAnyThread(std::shared_ptr<void> object) {
  std::unique_lock lock(dropMutex_);
  const bool closed = closed_;
  if (!closed && std::this_thread::get_id() != thread_) return dropped_.push_back(std::move(object));
  lock.unlock();
  std::unique_lock closedLock(closedRuntimesMutex(), std::defer_lock);
  if (closed) closedLock.lock();
  object.reset();
}

void Runtime::close() {
  hooks = {};
  for (Slot& slot : slots_) {
    if (slot.owner) napi_delete_reference(env, slot.owner);
  }
  slots_.clear();
  incoming.reset();
  // No one will reap from now on, and the devices may last long, so borrowed memory goes back here.
  for (auto& device : devices_) {
    if (device) device->drain();
  }

  std::lock_guard closedLock(closedRuntimesMutex());
  std::unique_lock lock(dropMutex_);
  closed_ = true;
  auto dropped = std::exchange(dropped_, {});
  lock.unlock();
  dropped.clear();
  for (auto& device : devices_) {
    if (device) device->allocator.trim();
  }
}

}  // namespace nk
