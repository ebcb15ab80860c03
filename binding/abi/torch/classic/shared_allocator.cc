#include "shared_allocator.h"

#include <mutex>
#include <unordered_map>

#include "abi/torch/library.h"
#include "os/system.h"

namespace nk::torch {

namespace {

// Never destroyed: libtorch frees its workspaces at exit.
auto& blocks = *new std::unordered_map<const void*, std::unique_ptr<Held>>;
std::mutex blocksMutex;

void* allocateBlock(size_t bytes, int ordinal, CUstream) {
  if (bytes == 0) return nullptr;
  ActiveCall* call = ActiveCall::current();
  if (!call) {
    // A thread of libtorch's own, or another addon that uses the same libtorch.
    CUdeviceptr address;
    check(driver.cuMemAlloc(&address, bytes), "allocating for libtorch");
    return reinterpret_cast<void*>(address);
  }
  try {
    Runtime& runtime = call->device->runtime;
    std::shared_ptr<Storage> storage = runtime.device(ordinal).allocate(bytes);
    std::lock_guard lock(blocksMutex);
    blocks[storage->data].reset(new Held{runtime.shared_from_this(), storage});
    return storage->data;
  } catch (const Failure& failure) {
    call->failure = failure;
    throw;
  }
}

void freeBlock(void* address, size_t, int, CUstream) {
  if (!address) return;
  std::unique_lock lock(blocksMutex);
  auto block = blocks.extract(address);
  lock.unlock();
  if (!block) driver.cuMemFree(reinterpret_cast<CUdeviceptr>(address));
}

}  // namespace

bool shareAllocatorWith(void* libtorchCuda) {
  // torch::cuda::CUDAPluggableAllocator::createCustomAllocator and changeCurrentAllocator.
  std::shared_ptr<void> (*create)(std::function<decltype(allocateBlock)>, std::function<decltype(freeBlock)>);
  void (*install)(const std::shared_ptr<void>&);
  bindFunction(create, system::findSymbol(libtorchCuda,
                                          "_ZN5torch4cuda22CUDAPluggableAllocator21createCustomAllocatorE"
                                          "St8functionIFPvmiP11CUstream_stEES2_IFvS3_miS5_EE"));
  bindFunction(install,
               system::findSymbol(libtorchCuda,
                                  "_ZN5torch4cuda22CUDAPluggableAllocator22changeCurrentAllocatorE"
                                  "RKSt10shared_ptrIN3c104cuda20CUDACachingAllocator13CUDAAllocatorEE"));
  if (!create || !install) return false;
  try {
    // A reference of our own keeps the allocator through exit, when other statics still free into it.
    install(*new std::shared_ptr<void>(create(allocateBlock, freeBlock)));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::shared_ptr<Storage> findSharedBlock(const Device& device, const void* address) {
  std::lock_guard lock(blocksMutex);
  auto block = blocks.find(address);
  if (block == blocks.end() || block->second->runtime.get() != &device.runtime) return nullptr;
  return std::static_pointer_cast<Storage>(block->second->object);
}

}  // namespace nk::torch
