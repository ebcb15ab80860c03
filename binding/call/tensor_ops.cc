#include "tensor_ops.h"

#include <cmath>
#include <cstring>

#include "ops/tensor/tensor.h"
#include "pack_gpu.h"

namespace nk {

namespace {

CUdeviceptr address(const TensorView& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data()); }

Gpu* gpuOf(const TensorView& tensor) { return nk::gpuOf(tensor.storage->device); }

}  // namespace

void copy(const TensorView& target, const TensorView& source) {
  if (target.numel() == 0) return;
  Stream* stream = target.storage->device.currentStream();
  source.storage->use(stream, false);
  target.storage->use(stream, true);
  if (packDType(target.dtype) != packDType(source.dtype) || !target.isContiguous() ||
      !source.isContiguous()) {
    tensor::copy(gpuOf(target), target.toDLTensor(), source.toDLTensor());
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
    tensor::fill(gpuOf(target), target.toDLTensor(), value);
  } else if (stream) {
    check(driver.cuMemsetD8Async(address(target), 0, target.bytes(), stream->handle), "zeroing a tensor");
  } else {
    std::memset(target.data(), 0, target.bytes());
  }
}

void publish(const TensorView& source, void* target, uint32_t* flag) {
  tensor::publish(*gpuOf(source), source.toDLTensor(), target, flag);
}

void defineTensorOps(Exports& exports) {
  auto define = [&](const char* name, void (*operation)(const TensorView&, const Value&)) {
    exports.object.Set(name, makeCallable(exports.runtime, [=](const Call& call, Value&) {
                         operation(call.arguments[0].tensor, call.arguments[1]);
                       }));
  };
  define("copy", [](const TensorView& target, const Value& source) { copy(target, source.tensor); });
  define("fill", [](const TensorView& target, const Value& value) { fill(target, value.real); });
  define("randn", [](const TensorView& target, const Value& seed) {
    tensor::randn(gpuOf(target), target.toDLTensor(), seed.integer);
  });
}

}  // namespace nk
