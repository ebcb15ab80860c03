#include "operations.h"

#include <algorithm>
#include <numeric>

#include "call/tensor_ops.h"
#include "shim.h"
#include "visit.h"

namespace nk::torch {

namespace {

// A contiguous copy on another device. Between two GPUs, it goes through the CPU.
TensorView transfer(const TensorView& tensor, Device& to) {
  Device& from = tensor.storage->device;
  if (from.isCuda() && to.isCuda()) return transfer(transfer(tensor, deviceFor(kCpuType, -1)), to);
  Device& gpu = to.isCuda() ? to : from;
  gpu.refuseInCapture("A kernel that copies between the CPU and a GPU");
  TensorView source = convert(tensor, {}, kContiguousFormat, false);
  TensorView result = empty(shapeOf(source), {{}, {}, &to}, &source);
  if (result.numel() == 0) return result;
  Visit visit(gpu);
  source.storage->use(from.currentStream(), false);
  auto address = [](const TensorView& each) { return reinterpret_cast<CUdeviceptr>(each.data()); };
  check(driver.cuMemcpyAsync(address(result), address(source), result.bytes(), gpu.stream().handle),
        "copying a tensor");
  gpu.stream().synchronize();
  return result;
}

}  // namespace

TensorView empty(Sizes shape, const TensorOptions& options, const TensorView* model) {
  if (options.layout.value_or(kStrided) != kStrided) refuse("a sparse tensor");
  Device& device = options.device ? *options.device
                   : model        ? model->storage->device
                                  : deviceFor(kCpuType, -1);
  TensorView tensor = withShape({}, shape);
  tensor.dtype = options.dtype ? fromScalarType(*options.dtype)
                 : model       ? model->dtype
                               : DLDataType{kDLFloat, 32, 1};
  Visit visit(device);
  device.allocate(tensor);
  return tensor;
}

TensorView emptyStrided(Sizes shape, Sizes strides, const TensorOptions& options) {
  auto negative = [](int64_t value) { return value < 0; };
  if (shape.size() != strides.size() || std::ranges::any_of(shape, negative) ||
      std::ranges::any_of(strides, negative)) {
    refuse("shape " + formatSizes(shape) + " with strides " + formatSizes(strides));
  }
  int64_t span = spanOf(shape, strides);
  TensorView tensor = withShape(empty({&span, 1}, options), shape);
  std::ranges::copy(strides, tensor.strides);
  return tensor;
}

TensorView emptyLike(const TensorView& tensor, const TensorOptions& options,
                     std::optional<int32_t> memoryFormat) {
  int32_t format = memoryFormat.value_or(kPreserveFormat);
  if (format != kPreserveFormat && format != kContiguousFormat) refuse("a channels-last tensor");
  TensorView result = empty(shapeOf(tensor), options, &tensor);
  bool broadcast = std::count(tensor.strides, tensor.strides + tensor.ndim, 0) > 0;
  if (format == kContiguousFormat || broadcast || tensor.isContiguous()) return result;

  // Dense, with the dimensions nested as the model's are.
  int order[kMaxDimensions];
  std::iota(order, order + tensor.ndim, 0);
  std::stable_sort(order, order + tensor.ndim,
                   [&](int a, int b) { return tensor.strides[a] > tensor.strides[b]; });
  int64_t step = 1;
  for (int i = tensor.ndim - 1; i >= 0; --i) {
    result.strides[order[i]] = step;
    step *= tensor.shape[order[i]];
  }
  return result;
}

TensorView filled(const TensorView& tensor, double value) {
  Visit visit(tensor.storage->device);
  fill(tensor, value);
  return tensor;
}

TensorView copyInto(const TensorView& target, const TensorView& source) {
  Device& device = target.storage->device;
  if (&source.storage->device != &device) return copyInto(target, transfer(source, device));
  Visit visit(device);
  copy(target, expand(source, shapeOf(target)));
  return target;
}

TensorView convert(const TensorView& tensor, const TensorOptions& options,
                   std::optional<int32_t> memoryFormat, bool alwaysCopy) {
  int32_t dtype = toScalarType(tensor.dtype), format = memoryFormat.value_or(kPreserveFormat);
  bool same = options.dtype.value_or(dtype) == dtype && options.layout.value_or(kStrided) == kStrided &&
              (!options.device || options.device == &tensor.storage->device) &&
              (format == kPreserveFormat || (format == kContiguousFormat && tensor.isContiguous()));
  return same && !alwaysCopy ? tensor : copyInto(emptyLike(tensor, options, format), tensor);
}

TensorView reshape(const TensorView& tensor, Sizes shape) {
  if (auto view = tryView(tensor, shape)) return *view;
  return withInferredShape(convert(tensor, {}, kContiguousFormat, true), shape);
}

TensorView flatten(const TensorView& tensor, int64_t first, int64_t last) {
  TensorView source = tensor.ndim == 0 ? unsqueeze(tensor, 0) : tensor;
  int begin = wrapDimension(first, source.ndim), end = wrapDimension(last, source.ndim) + 1;
  if (begin >= end) refuse("dimensions to be flattened backwards");
  std::vector<int64_t> shape(source.shape, source.shape + begin);
  shape.push_back(std::accumulate(source.shape + begin, source.shape + end, int64_t{1}, std::multiplies{}));
  shape.insert(shape.end(), source.shape + end, source.shape + source.ndim);
  return reshape(source, shape);
}

TensorView pad(const TensorView& tensor, Sizes amounts, double value) {
  int count = amounts.size() / 2;
  if (amounts.size() % 2 != 0 || count > tensor.ndim) {
    refuse("shape " + formatSizes(shapeOf(tensor)) + " padded by " + formatSizes(amounts));
  }
  TensorView source = tensor, padded = tensor;
  for (int i = 0; i < count; ++i) {
    int at = tensor.ndim - 1 - i;
    // A negative amount crops.
    int64_t cropBefore = std::max<int64_t>(-amounts[2 * i], 0),
            cropAfter = std::max<int64_t>(-amounts[2 * i + 1], 0);
    source = narrow(source, at, cropBefore, tensor.shape[at] - cropBefore - cropAfter);
    padded.shape[at] += amounts[2 * i] + amounts[2 * i + 1];
  }
  if (std::ranges::all_of(amounts, [](int64_t amount) { return amount <= 0; }))
    return convert(source, {}, {}, true);
  TensorView result = filled(empty(shapeOf(padded), {}, &tensor), value), inside = result;
  for (int i = 0; i < count; ++i) {
    int at = tensor.ndim - 1 - i;
    inside = narrow(inside, at, std::max<int64_t>(amounts[2 * i], 0), source.shape[at]);
  }
  copyInto(inside, source);
  return result;
}

}  // namespace nk::torch
