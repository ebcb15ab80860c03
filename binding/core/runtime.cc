#include "runtime.h"

#include "os/failure.h"

namespace nk {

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
  std::lock_guard lock(dropMutex_);
  if (closed_ || std::this_thread::get_id() == thread_) {
    object.reset();
  } else {
    dropped_.push_back(std::move(object));
  }
}

void Runtime::close() {
  std::lock_guard lock(dropMutex_);
  closed_ = true;
  hooks = {};
  for (Slot& slot : slots_) {
    if (slot.owner) napi_delete_reference(env, slot.owner);
  }
  slots_.clear();
  dropped_.clear();
  incoming.reset();
  for (auto& device : devices_) {
    if (device) device->allocator.trim();
  }
}

}  // namespace nk
