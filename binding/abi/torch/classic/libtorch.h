// The user's libtorch, driven through dlsym alone: one addon serves every torch version.
#pragma once

#include <set>

#include "abi/torch/library.h"

struct AtenTensorOpaque;

namespace nk::torch {

class Libtorch : public SlotCodec {
 public:
  using OperatorName = std::pair<std::string, std::string>;

  // A process holds one libtorch, for good. The caller serialises this and the listing of ops.
  static Libtorch& open(const std::string& folder, bool cuda);

  std::set<OperatorName> operatorNames() const;
  // Nothing for a name that has no schema.
  std::optional<Operator> describe(const OperatorName& name) const;

  // Returns libtorch's status. Holds nothing that needs destroying, since a kernel's exit jumps over it.
  int32_t dispatch(const Operator& op, Slot* stack) const;
  // Why the last function failed. `log` is what it wrote to std::cerr, which is all there is before 2.13.
  std::string lastError(const std::string& log) const;
  bool keepsErrors() const { return lastError_; }

  // While one lives, this thread's calls go straight to their kernels, as in Python's inference mode. No
  // tensor here requires a gradient, so autograd's fallback would only pass each call on.
  class WithoutAutograd {
   public:
    explicit WithoutAutograd(const Libtorch& libtorch);
    ~WithoutAutograd();
    WithoutAutograd(const WithoutAutograd&) = delete;

   private:
    const Libtorch& libtorch_;
    const bool wasExcluded_;
  };

  // A new handle of a CPU tensor that holds one float.
  Slot scalarTensor() const;

  // While the result lives, libtorch enqueues on the device's current stream.
  using StreamGuard = std::unique_ptr<void, int32_t (*)(void*)>;
  StreamGuard useCurrentStream(Device& device) const;

 private:
  Libtorch(const std::string& folder, void* library);
  void openCuda();
  void succeed(int32_t status) const;

  using Handle = AtenTensorOpaque*;
  template <class T>
  T get(int32_t (*getter)(Handle, T*), Handle handle) const;
  bool isViewOf(Handle handle, const TensorView& tensor) const;

  Slot wrapTensor(const TensorView& tensor) const override;
  TensorView unwrapTensor(Slot handle, const Call& call) const override;

  const std::string folder_;
  void* const library_;
  bool sharesAllocator_ = false;

  int32_t (*fromBlob_)(void*, int64_t, const int64_t*, const int64_t*, int64_t, int32_t, int32_t, int32_t,
                       Handle*);
  int32_t (*copyHandle_)(Handle, Handle*);
  int32_t (*deleteTensor_)(Handle);
  int32_t (*isDefined_)(Handle, bool*);
  int32_t (*dataPointer_)(Handle, void**);
  int32_t (*storageOffset_)(Handle, int64_t*);
  int32_t (*rank_)(Handle, int64_t*);
  int32_t (*sizes_)(Handle, int64_t**);
  int32_t (*strides_)(Handle, int64_t**);
  int32_t (*dtype_)(Handle, int32_t*);
  int32_t (*deviceType_)(Handle, int32_t*);
  int32_t (*deviceIndex_)(Handle, int32_t*);
  int32_t (*callDispatcher_)(const char*, const char*, Slot*);
  int32_t (*createStreamGuard_)(void*, int32_t, void**) = nullptr;
  int32_t (*deleteStreamGuard_)(void*) = nullptr;
  // A c10::DispatchKey, and c10's functions for the keys that this thread skips.
  uint16_t autogradKey_;
  bool (*isKeyExcluded_)(uint16_t);
  void (*setKeyExcluded_)(uint16_t, bool);
  // Null in releases that came before them.
  int32_t (*callVersionedDispatcher_)(const char*, const char*, Slot*, uint64_t);
  const char* (*lastError_)();
  uint64_t version_;
};

}  // namespace nk::torch
