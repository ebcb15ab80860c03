// The single path from JavaScript into a kernel, whatever its ABI.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "exports.h"

namespace nk {

// An argument or a result.
struct Value {
  enum Kind {
    kNone = frame_tags::kNone,
    kInt = frame_tags::kInt,
    kFloat = frame_tags::kFloat,
    kBool = frame_tags::kBool,
    kString = frame_tags::kString,
    kList = frame_tags::kList,
    kTensor = frame_tags::kTensor,
    kDType = frame_tags::kDtype,
    kDevice = frame_tags::kDevice,
  };

  Kind kind = kNone;
  int64_t integer = 0;  // kInt, kBool, kDType (see packDType), kDevice (the ordinal)
  double real = 0;
  std::string text;
  std::vector<Value> list;
  TensorView tensor;
};

inline int64_t packDType(DLDataType dtype) { return dtype.code | dtype.bits << kDtypeBitsShift; }

inline DLDataType unpackDType(int64_t packed) {
  return {static_cast<uint8_t>(packed), static_cast<uint8_t>(packed >> kDtypeBitsShift), 1};
}

// When a callee runs, the device's context is current, and device.currentStream() is ordered after any
// conflicting work on the tensor arguments.
struct Call {
  Device& device;
  Value* arguments;
  size_t count;
};

// A JavaScript function that takes its device and arguments from the frame. `callee` may set the result.
Napi::Function makeCallable(Runtime& runtime, std::function<void(const Call& call, Value& result)> callee);

// Returns the frame's first argument, a tensor, with the context and stream prepared as for a `Call`. It is
// for exports that take ordinary JavaScript arguments as well.
TensorView frameTensor(Runtime& runtime);
// As frameTensor, but no stream is made to wait. It is for copies that bypass the streams, whose callers have
// already waited for the GPU.
TensorView unorderedFrameTensor(Runtime& runtime);

Napi::Value toJavaScript(Runtime& runtime, const Value& value);
Napi::Value toJavaScript(Runtime& runtime, const TensorView& tensor);

}  // namespace nk
