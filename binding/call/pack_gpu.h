#pragma once

#include "launch/gpu.h"

namespace nk {

class Device;

// What the built-in kernels' host code launches through; null for the CPU. The first call for a GPU has
// JavaScript choose its pack of device code, and throws if none fits.
Gpu* gpuOf(Device& device);

}  // namespace nk
