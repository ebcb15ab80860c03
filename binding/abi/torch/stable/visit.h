#pragma once

#include "core/device.h"
#include "shim.h"

namespace nk::torch {

// Makes a device's context current for a while, whichever device the kernel has selected.
class Visit {
 public:
  explicit Visit(const Device& device) : home_(*activeCall().device), away_(&device != &home_) {
    if (away_) device.activate();
  }
  ~Visit() {
    if (away_) attempt([&] { home_.activate(); });
  }

 private:
  const Device& home_;
  const bool away_;
};

}  // namespace nk::torch
