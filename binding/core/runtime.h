#pragma once

#include <napi.h>

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "device.h"
#include "event_watcher.h"

namespace nk {

// All state of one JavaScript environment: the main thread or a worker.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  explicit Runtime(Napi::Env env) : env(env) {}
  ~Runtime();

  // Opens the device on first use. kCpu is the CPU.
  Device& device(int ordinal) {
    size_t index = ordinal + 1;
    return index < devices_.size() && devices_[index] ? *devices_[index] : open(ordinal);
  }
  // For DLPack's kDLCPU and kDLCUDA.
  Device& device(DLDevice device);

  // A slot ties a storage to a JavaScript object: once the object has been garbage-collected, sweep empties
  // the slot.
  uint32_t track(Napi::Object owner);
  std::shared_ptr<Storage>& slot(uint32_t index) { return slots_.at(index).storage; }
  void sweep();
  // Releases what other threads have dropped, and borrowed memory that is no longer in use.
  void reap();
  // Forces a full collection, then sweeps.
  void collectGarbage();

  // Releases an object that holds storages, deferring to the runtime's own thread where it must. Safe from
  // any thread, even after close.
  void dropFromAnyThread(std::shared_ptr<void> object);
  // The environment is ending. Devices stay until the last exported tensor has been dropped.
  void close();

  Napi::Env env;
  // Set by lib/runtime/native/binding.ts, which describes them.
  struct Hooks {
    Napi::FunctionReference error, tensor, packTraits, packModule;
    Napi::Reference<Napi::ArrayBuffer> frame;
  } hooks;
  const double* frame = nullptr;
  // The storage of the tensor that hooks.tensor is making.
  std::shared_ptr<Storage> incoming;
  // The device whose work is being captured in a graph, if any.
  Device* capturing = nullptr;
  EventWatcher watcher;

 private:
  struct Slot {
    napi_ref owner = nullptr;
    std::shared_ptr<Storage> storage;
  };

  Device& open(int ordinal);

  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> spareSlots_;

  const std::thread::id thread_ = std::this_thread::get_id();
  // Never held while an object is dropped, since that may hand another one to another runtime.
  std::mutex dropMutex_;
  std::vector<std::shared_ptr<void>> dropped_;
  bool closed_ = false;
};

}  // namespace nk
