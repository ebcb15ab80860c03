// What the files that implement torch's stable C interface share. The functions keep torch's names and
// types, so that a test can compile them against torch's own declarations.
#pragma once

#include <span>

#include "abi/torch/constants.h"
#include "abi/torch/library.h"

// Kernels do not find these through the loader: lib/loaders/torch binds each import to the address exported
// here.
#define NK_SHIM extern "C" __attribute__((visibility("default")))

// Every handle is separately owned. One without storage is an undefined tensor.
struct AtenTensorOpaque {
  AtenTensorOpaque() = default;
  explicit AtenTensorOpaque(nk::TensorView tensor) : view(std::move(tensor)) {
    if (view.storage) runtime = view.storage->device.runtime.shared_from_this();
  }
  // A kernel may keep a tensor in a static variable, and drop it on any thread or at exit.
  ~AtenTensorOpaque() {
    nk::torch::ActiveCall* call = nk::torch::ActiveCall::current();
    if (call && &call->device->runtime == runtime.get())
      return;  // on its own thread, with no need for a lock
    if (runtime) runtime->dropFromAnyThread(std::move(view.storage));
  }
  AtenTensorOpaque(const AtenTensorOpaque&) = delete;

  nk::TensorView view;
  std::shared_ptr<nk::Runtime> runtime;
};

struct AtenGeneratorOpaque;

struct StableListOpaque {
  std::vector<nk::torch::Slot> items;
};

struct StringOpaque {
  std::string text;
};

namespace nk::torch {

using Status = int32_t;
using TensorHandle = AtenTensorOpaque*;

// Keeps the exception being handled for the caller of the kernel, and gives the status that reports it.
Status recordFailure() noexcept;

// No exception may cross the C interface.
template <class Body>
Status attempt(Body body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    return recordFailure();
  }
}

// Throws unless the tensor is defined.
const TensorView& viewOf(TensorHandle tensor);

inline TensorHandle newHandle(TensorView view) { return new AtenTensorOpaque(std::move(view)); }

// Throws outside a call.
ActiveCall& activeCall();

// Index -1 is the current GPU.
Device& deviceFor(int32_t type, int32_t index);

}  // namespace nk::torch
