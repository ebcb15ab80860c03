// Makes libtorch take GPU memory from this addon's allocator. There is then one pool instead of two that
// hoard from each other, and a captured graph keeps the scratch memory of the ops in it.
#pragma once

#include "core/device.h"

namespace nk::torch {

// False if libtorch's own allocator is already in use, or cannot be replaced.
bool shareAllocatorWith(void* libtorchCuda);

// The block at `address`, if libtorch got it from `device` and still holds it.
std::shared_ptr<Storage> findSharedBlock(const Device& device, const void* address);

}  // namespace nk::torch
