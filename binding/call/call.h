// The one way from JavaScript into a kernel, whatever its ABI.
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

// When a callee runs, the device's context is current, and every tensor argument has been ordered on
// device.currentStream().
struct Call {
  Device& device;
  Value* arguments;
  size_t count;
};

// A JavaScript function that takes its device and arguments from the frame. `callee` may set the result.
Napi::Function makeCallable(Runtime& runtime, std::function<void(const Call& call, Value& result)> callee);

// For exports that take JavaScript arguments as well: the frame's first argument, a tensor, made ready
// as for a callee.
TensorView frameTensor(Runtime& runtime);
// The same, but no stream is made to wait for it. For copies outside the streams, whose callers have waited.
TensorView unorderedFrameTensor(Runtime& runtime);

Napi::Value toJavaScript(Runtime& runtime, const Value& value);
Napi::Value toJavaScript(Runtime& runtime, const TensorView& tensor);

}  // namespace nk
