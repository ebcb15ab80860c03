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
  // Why the last function failed. Unless libtorch keeps its errors, as it does from 2.13, this needs a
  // LogCapture that began before the function did.
  std::string lastError() const;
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

  // A c10::cuda::CUDAStream.
  struct CudaStream {
    int8_t deviceType, deviceIndex;
    int64_t id;
  };

  // While one lives, libtorch enqueues on the device's current stream. libtorch's own guard would also select
  // the device, which takes several calls into CUDA; the caller has selected it already.
  class StreamGuard {
   public:
    StreamGuard(const Libtorch& libtorch, Device& device);
    ~StreamGuard();
    StreamGuard(const StreamGuard&) = delete;

   private:
    const Libtorch& libtorch_;
    std::optional<CudaStream> previous_;
  };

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
  // Null until libtorch's CUDA part is open.
  CudaStream (*externalStream_)(void* handle, int8_t device) = nullptr;
  CudaStream (*currentStream_)(int8_t device) = nullptr;
  void (*setCurrentStream_)(CudaStream) = nullptr;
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
