// One call of an exported op: its arguments, the search for a trace that fits them, and that trace's steps.
// lib/builder/export/launcher.ts writes the code that uses this.
#pragma once

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "driver.h"

// Starts the definition of an op, whose body has a `Call& call`. The other arguments are the parameters'
// names.
#define NK_EXPORTED_OP(op, ...)                                                                           \
  static void run_##op(Call&);                                                                            \
  extern "C" __attribute__((visibility("default"))) int __tvm_ffi_##op(void*, const TVMFFIAny* arguments, \
                                                                       int32_t count, TVMFFIAny*) {       \
    return runOp(run_##op, #op, {__VA_ARGS__}, arguments, count);                                         \
  }                                                                                                       \
  static void run_##op(Call& call)

namespace nk::exported {

using Function = int(void*, const TVMFFIAny*, int32_t, TVMFFIAny*);
using Names = std::initializer_list<const char*>;

class Call {
 public:
  Call(const char* op, Names names, const TVMFFIAny* arguments, int count)
      : op_(op), names_(names.begin()), arguments_(arguments) {
    if (size_t(count) != names.size())
      throw Error{"TypeError", op_ + (" takes " + std::to_string(names.size())) + " arguments."};
  }
  Call(const Call&) = delete;
  // The allocator orders the reuse of this memory after the work that is on the stream.
  ~Call() {
    for (TVMFFIObjectHandle tensor : scratch_) TVMFFIObjectDecRef(tensor);
  }

  bool has(int i) const { return arguments_[i].type_index != kTVMFFINone; }

  Int integer(int i) const {
    if (has(i) && arguments_[i].type_index != kTVMFFIInt) fail(i, "an integer");
    return has(i) ? arguments_[i].v_int64 : 0;
  }

  double real(int i) const {
    if (arguments_[i].type_index == kTVMFFIFloat) return arguments_[i].v_float64;
    if (has(i) && arguments_[i].type_index != kTVMFFIInt) fail(i, "a number");
    return double(integer(i));
  }

  bool isFlag(int i, bool value) const {
    return arguments_[i].type_index == kTVMFFIBool && (arguments_[i].v_int64 != 0) == value;
  }

  bool hasDType(int i, DLDataType dtype) const {
    if (!has(i)) return false;
    const DLDataType& own = tensor(i).dtype;
    return own.code == dtype.code && own.bits == dtype.bits && own.lanes == dtype.lanes;
  }

  char* data(int i) const { return static_cast<char*>(tensor(i).data) + tensor(i).byte_offset; }

  // Checks a tensor, and gives its sizes. Unless `rest` is -1, that one is the product of all further
  // dimensions.
  template <int kRank>
  std::array<Int, kRank> shape(int i, int rest) {
    std::array<Int, kRank> sizes;
    sizes.fill(1);
    if (!has(i)) return sizes;
    const DLTensor& own = tensor(i);
    checkPlace(i, own);
    int extra = own.ndim - kRank;
    if (rest < 0 ? extra != 0 : extra < -1) fail(i, "of the rank that its signature gives");
    for (int dim = 0; dim < own.ndim; ++dim)
      sizes.data()[dim < rest ? dim : std::max(rest, dim - extra)] *= own.shape[dim];
    return sizes;
  }

  template <size_t kRank>
  void checkShape(int i, const std::array<Int, kRank>& sizes, const std::array<Int, kRank>& wanted) const {
    if (has(i) && sizes != wanted) fail(i, "of the shape that its signature gives");
  }

  const Gpu& gpu() const {
    if (!gpu_) throw Error{"TypeError", op_ + std::string(" needs a tensor.")};
    return *gpu_;
  }
  Int multiprocessors() const { return gpu().multiprocessors; }
  void* stream() const { return TVMFFIEnvGetStream(kDLCUDA, gpu().ordinal); }

  bool runsCodeFor(int sm, bool exactly) const {
    return gpu().major == sm / 10 && (exactly ? gpu().minor == sm % 10 : gpu().minor >= sm % 10);
  }

  // Whether an argument is of the kind that a trace was made for. `stage` counts the arguments tested before
  // it. Like `meets`, it remembers a failure for `refuse`.
  bool selects(int stage, bool holds, const char* kind) { return holds || miss(stage, kind); }
  bool meets(bool holds, const char* guard) { return holds || miss(kGuard, guard); }

  [[noreturn]] void refuse(std::initializer_list<std::pair<const char*, double>> numbers) const {
    std::string message = op_ + std::string(" was not exported for these arguments. It needs ");
    for (int i = 0; i < missCount_; ++i) message += std::string(i > 0 ? ", or " : "") + misses_[i];
    const char* separator = ". Here ";
    for (auto [name, value] : numbers) {
      char digits[32];
      std::snprintf(digits, sizeof digits, "%.15g", value);
      if (furthest_ == kGuard)
        message += std::exchange(separator, ", ") + (name + std::string(" is ")) + digits;
    }
    throw Error{"ValueError", message + ". Its author can export it with a further example."};
  }

  [[noreturn]] void refuseGpu(const char* capabilities) const {
    throw Error{"RuntimeError",
                op_ + std::string(" was exported only for compute capability ") + capabilities + "."};
  }

  // Memory that lasts until the call returns.
  char* scratch(Int bytes) {
    int64_t size = narrow<int64_t>(max(bytes, Int{1}));
    DLTensor prototype{nullptr, {kDLCUDA, gpu().ordinal}, 1, {kDLUInt, 8, 1}, &size, nullptr, 0};
    TVMFFIObjectHandle handle = nullptr;
    if (TVMFFIEnvTensorAlloc(&prototype, &handle) != 0) throw Error{};
    const DLTensor& made = *TVMFFITensorGetDLTensorPtr(scratch_.emplace_back(handle));
    return static_cast<char*>(made.data) + made.byte_offset;
  }

  void launch(Kernel& kernel, const Grid& grid, auto... values) {
    void* pointers[] = {&values...};
    kernel.launch(gpu(), static_cast<CUstream>(stream()), grid, pointers);
  }

 private:
  static constexpr int kGuard = 1 << 30;
  static constexpr uintptr_t kAlignment = 16;

  [[noreturn]] void fail(int i, const char* wanted) const {
    throw Error{"ValueError",
                std::string("Argument \"") + names_[i] + "\" of " + op_ + " must be " + wanted + "."};
  }

  const DLTensor& tensor(int i) const {
    const TVMFFIAny& any = arguments_[i];
    if (any.type_index == kTVMFFITensor) return *TVMFFITensorGetDLTensorPtr(any.v_obj);
    if (any.type_index != kTVMFFIDLTensorPtr) fail(i, "a tensor");
    return *static_cast<const DLTensor*>(any.v_ptr);
  }

  void checkPlace(int i, const DLTensor& own) {
    if (own.device.device_type != kDLCUDA) fail(i, "on a GPU");
    if (!gpu_) context_.emplace(*(gpu_ = &gpuAt(own.device.device_id)));
    if (own.device.device_id != gpu_->ordinal) fail(i, "on the same GPU as the others");
    if (reinterpret_cast<uintptr_t>(data(i)) % kAlignment != 0) fail(i, "aligned to 16 bytes");
    if (!own.strides || std::count(own.shape, own.shape + own.ndim, 0) > 0) return;
    for (int64_t dim = own.ndim - 1, stride = 1; dim >= 0; stride *= own.shape[dim--])
      if (own.shape[dim] > 1 && own.strides[dim] != stride) fail(i, "contiguous");
  }

  // Keeps the reasons of the traces that came closest to fitting.
  bool miss(int stage, const char* reason) {
    if (stage > furthest_) missCount_ = 0;
    furthest_ = std::max(furthest_, stage);
    auto end = misses_.begin() + missCount_;
    if (stage == furthest_ && end != misses_.end() && std::find(misses_.begin(), end, reason) == end)
      misses_[missCount_++] = reason;
    return false;
  }

  const char* op_;
  const char* const* names_;
  const TVMFFIAny* arguments_;
  const Gpu* gpu_ = nullptr;
  std::optional<ContextScope> context_;
  std::vector<TVMFFIObjectHandle> scratch_;
  std::array<const char*, 8> misses_;
  int missCount_ = 0, furthest_ = 0;
};

inline int runOp(void (*run)(Call&), const char* op, Names names, const TVMFFIAny* arguments, int count) {
  try {
    Call call(op, names, arguments, count);
    run(call);
    return 0;
  } catch (const Error& error) {
    if (error.kind) TVMFFIErrorSetRaisedFromCStr(error.kind, error.message.c_str());
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
  }
  return -1;
}

}  // namespace nk::exported
