// Calls a compiled CuTe DSL function, which checks its arguments and launches its own kernels.
#pragma once

#include <string_view>

#include "call.h"

namespace nk::exported {

// A tensor for a CuTe DSL function.
template <int kRank>
struct View {
  using Sizes = std::array<int64_t, kRank>;
  View(const Call& call, char* data, DLDataType dtype, Sizes ownShape, Sizes ownStrides)
      : shape(ownShape),
        strides(ownStrides),
        tensor{data, {kDLCUDA, call.gpu().ordinal}, kRank, dtype, shape.data(), strides.data(), 0} {}
  View(const View&) = delete;

  Sizes shape, strides;
  DLTensor tensor;
};

template <class T>
TVMFFIAny toAny(T& value) {
  TVMFFIAny any{};
  if constexpr (std::is_integral_v<T>) {
    any.type_index = std::is_same_v<T, bool> ? kTVMFFIBool : kTVMFFIInt;
    any.v_int64 = value;
  } else if constexpr (std::is_floating_point_v<T>) {
    any.type_index = kTVMFFIFloat;
    any.v_float64 = value;
  } else if constexpr (std::is_pointer_v<T>) {
    any.type_index = kTVMFFIOpaquePtr;
    any.v_ptr = value;
  } else if constexpr (!std::is_null_pointer_v<T>) {
    any.type_index = kTVMFFIDLTensorPtr;
    any.v_ptr = &value.tensor;
  }
  return any;
}

// CuTe DSL's runtime loads a function's kernels at its first call. If that fails, as on a full GPU, the
// runtime keeps a lock, and the next such call would spin for ever.
inline std::atomic<bool> firstCallFailed;
template <Function* kFunction>
inline std::atomic<bool> hasRun;

// Whether the error that has been raised came from CUDA, and not from a check of the arguments.
inline bool raisedCudaError() {
  TVMFFIObjectHandle error = nullptr;
  TVMFFIErrorMoveFromRaised(&error);
  if (!error) return false;
  const TVMFFIByteArray& kind = TVMFFIErrorGetCellPtr(error)->kind;
  bool fromCuda = std::string_view(kind.data, kind.size) == "RuntimeError";
  TVMFFIErrorSetRaised(error);
  TVMFFIObjectDecRef(error);
  return fromCuda;
}

template <Function* kFunction>
void invoke(auto&&... values) {
  bool isFirst = !hasRun<kFunction>;
  if (isFirst && firstCallFailed)
    throw Error{"RuntimeError",
                "CuTe DSL's runtime failed to start a kernel earlier. Start the program again."};
  TVMFFIAny arguments[] = {toAny(values)...}, result{};
  if (kFunction(nullptr, arguments, sizeof...(values), &result) != 0) {
    if (isFirst && raisedCudaError()) firstCallFailed = true;
    throw Error{};
  }
  if (isFirst) hasRun<kFunction> = true;
}

}  // namespace nk::exported
