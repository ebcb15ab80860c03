#include "tensor_ops.h"

#include <cmath>
#include <cstring>

#include "tvm_ffi.h"

namespace nk {

void callBuiltin(const char* name, const TensorView& target, Value operand) {
  Device& device = target.storage->device;
  void*& function = device.builtins[name];
  if (!function) {
    Napi::Value path =
        device.runtime.hooks.kernelsPath.Call({Napi::Number::New(device.runtime.env, device.ordinal)});
    function = reinterpret_cast<void*>(tvm_ffi::findFunction(textOf(path), name));
  }
  Value arguments[2] = {{}, std::move(operand)};
  arguments[0].kind = Value::kTensor;
  arguments[0].tensor = target;
  Value result;
  tvm_ffi::invoke(reinterpret_cast<TVMFFISafeCallType>(function), {device, arguments, 2}, result, true);
}

namespace {

CUdeviceptr address(const TensorView& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data()); }

}  // namespace

void copy(const TensorView& target, const TensorView& source) {
  if (target.numel() == 0) return;
  Stream* stream = target.storage->device.currentStream();
  source.storage->use(stream, false);
  target.storage->use(stream, true);
  if (packDType(target.dtype) != packDType(source.dtype) || !target.isContiguous() ||
      !source.isContiguous()) {
    Value operand;
    operand.kind = Value::kTensor;
    operand.tensor = source;
    callBuiltin("tensor_copy", target, std::move(operand));
  } else if (stream) {
    check(driver.cuMemcpyAsync(address(target), address(source), target.bytes(), stream->handle),
          "copying a tensor");
  } else {
    std::memmove(target.data(), source.data(), target.bytes());
  }
}

void fill(const TensorView& target, double value) {
  if (target.numel() == 0) return;
  Stream* stream = target.storage->device.currentStream();
  target.storage->use(stream, true);
  if (value != 0 || std::signbit(value) || !target.isContiguous()) {
    Value operand;
    operand.kind = Value::kFloat;
    operand.real = value;
    callBuiltin("tensor_fill", target, std::move(operand));
  } else if (stream) {
    check(driver.cuMemsetD8Async(address(target), 0, target.bytes(), stream->handle), "zeroing a tensor");
  } else {
    std::memset(target.data(), 0, target.bytes());
  }
}

void publish(const TensorView& source, void* mailbox) {
  Value operand;
  operand.kind = Value::kInt;
  operand.integer = reinterpret_cast<intptr_t>(mailbox);
  callBuiltin("tensor_publish", source, std::move(operand));
}

void defineTensorOps(Exports& exports) {
  auto define = [&](const char* name, void (*operation)(const TensorView&, const Value&)) {
    exports.object.Set(name, makeCallable(exports.runtime, [=](const Call& call, Value&) {
                         operation(call.arguments[0].tensor, call.arguments[1]);
                       }));
  };
  define("copy", [](const TensorView& target, const Value& source) { copy(target, source.tensor); });
  define("fill", [](const TensorView& target, const Value& value) { fill(target, value.real); });
  define("randn",
         [](const TensorView& target, const Value& seed) { callBuiltin("tensor_randn", target, seed); });
}

}  // namespace nk
