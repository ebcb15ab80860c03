#include "views.h"

#include <algorithm>
#include <utility>

#include "os/failure.h"

namespace nk::torch {

namespace {

void requireRank(size_t rank) {
  if (rank <= kMaxDimensions) return;
  refuse("a tensor of " + std::to_string(rank) + " dimensions; the limit is " +
         std::to_string(kMaxDimensions));
}

}  // namespace

void refuse(const std::string& request) {
  throw Failure("KERNEL_FAILED", "The kernel asked for " + request + ".");
}

std::string formatSizes(Sizes sizes) {
  std::string text;
  for (int64_t size : sizes) text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return "[" + text + "]";
}

int wrapDimension(int64_t dimension, int count) {
  if (dimension < -count || dimension >= count) {
    refuse("dimension " + std::to_string(dimension) + " of a tensor that has " + std::to_string(count));
  }
  return dimension < 0 ? dimension + count : dimension;
}

int64_t spanOf(Sizes shape, Sizes strides) {
  int64_t span = 1;
  for (size_t i = 0; i < shape.size(); ++i) span += (shape[i] - 1) * strides[i];
  return std::ranges::count(shape, 0) > 0 ? 0 : span;
}

TensorView withShape(TensorView tensor, Sizes shape) {
  requireRank(shape.size());
  tensor.ndim = shape.size();
  std::ranges::copy(shape, tensor.shape);
  tensor.setContiguousStrides();
  return tensor;
}

TensorView withInferredShape(const TensorView& tensor, Sizes shape) {
  TensorView result = withShape(tensor, shape);
  std::span sizes(result.shape, shape.size());
  if (auto unknown = std::ranges::find(sizes, -1); unknown != sizes.end()) {
    int64_t known = -result.numel();
    if (known > 0) *unknown = tensor.numel() / known;
    result.setContiguousStrides();
  }
  if (result.numel() != tensor.numel() || std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    refuse("a tensor of shape " + formatSizes(shapeOf(tensor)) + " in the shape " + formatSizes(shape));
  }
  return result;
}

std::optional<TensorView> tryView(const TensorView& tensor, Sizes shape) {
  TensorView result = withInferredShape(tensor, shape);
  if (tensor.isContiguous()) return result;

  // From the inside out, each new dimension takes its elements from a run of evenly spaced ones. A run
  // that is too short grows by the next old dimension, provided that this continues the spacing.
  int source = tensor.ndim;
  int64_t run = 1, spacing = 1;
  for (int target = result.ndim - 1; target >= 0; --target) {
    int64_t size = result.shape[target];
    while (run % size != 0) {
      if (tensor.shape[--source] == 1) continue;
      if (run == 1) spacing = tensor.strides[source];
      if (tensor.strides[source] != run * spacing) return std::nullopt;
      run *= tensor.shape[source];
    }
    result.strides[target] = spacing;
    spacing *= size;
    run /= size;
  }
  return result;
}

TensorView transpose(TensorView tensor, int64_t first, int64_t second) {
  int a = wrapDimension(first, tensor.ndim), b = wrapDimension(second, tensor.ndim);
  std::swap(tensor.shape[a], tensor.shape[b]);
  std::swap(tensor.strides[a], tensor.strides[b]);
  return tensor;
}

TensorView permute(const TensorView& tensor, Sizes order) {
  auto fail = [&] { refuse("shape " + formatSizes(shapeOf(tensor)) + " permuted by " + formatSizes(order)); };
  if (std::cmp_not_equal(order.size(), tensor.ndim)) fail();
  TensorView result = tensor;
  bool taken[kMaxDimensions] = {};
  for (int i = 0; i < tensor.ndim; ++i) {
    int from = wrapDimension(order[i], tensor.ndim);
    if (std::exchange(taken[from], true)) fail();
    result.shape[i] = tensor.shape[from];
    result.strides[i] = tensor.strides[from];
  }
  return result;
}

TensorView narrow(const TensorView& tensor, int64_t dimension, int64_t start, int64_t length) {
  int64_t size = tensor.shape[wrapDimension(dimension, tensor.ndim)];
  int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    refuse(std::to_string(length) + " elements from index " + std::to_string(start) + " of " +
           std::to_string(size));
  }
  return slice(tensor, dimension, first, first + length, 1);
}

TensorView slice(TensorView tensor, int64_t dimension, std::optional<int64_t> start,
                 std::optional<int64_t> end, int64_t step) {
  int at = wrapDimension(dimension, tensor.ndim);
  if (step <= 0) refuse("a slice with step " + std::to_string(step));
  int64_t size = tensor.shape[at];
  auto clamp = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  int64_t first = clamp(start.value_or(0)), length = clamp(end.value_or(size)) - first;
  tensor.byteOffset += first * tensor.strides[at] * (tensor.dtype.bits / 8);
  tensor.shape[at] = length > 0 ? (length - 1) / step + 1 : 0;
  tensor.strides[at] *= step;
  return tensor;
}

TensorView select(const TensorView& tensor, int64_t dimension, int64_t index) {
  return squeeze(narrow(tensor, dimension, index, 1), dimension);
}

TensorView squeeze(TensorView tensor, int64_t dimension) {
  int at = wrapDimension(dimension, std::max(tensor.ndim, 1));
  if (tensor.ndim == 0 || tensor.shape[at] != 1) return tensor;
  for (int64_t* values : {tensor.shape, tensor.strides})
    std::shift_left(values + at, values + tensor.ndim, 1);
  --tensor.ndim;
  return tensor;
}

TensorView unsqueeze(TensorView tensor, int64_t dimension) {
  requireRank(tensor.ndim + 1);
  int at = wrapDimension(dimension, tensor.ndim + 1);
  int64_t stride = at < tensor.ndim ? tensor.shape[at] * tensor.strides[at] : 1;
  ++tensor.ndim;
  for (int64_t* values : {tensor.shape, tensor.strides})
    std::shift_right(values + at, values + tensor.ndim, 1);
  tensor.shape[at] = 1;
  tensor.strides[at] = stride;
  return tensor;
}

TensorView expand(const TensorView& tensor, Sizes shape) {
  auto fail = [&] {
    refuse("shape " + formatSizes(shapeOf(tensor)) + " broadcast to " + formatSizes(shape));
  };
  TensorView result = tensor;
  while (std::cmp_less(result.ndim, shape.size())) result = unsqueeze(std::move(result), 0);
  if (std::cmp_greater(result.ndim, shape.size())) fail();
  for (int i = 0; i < result.ndim; ++i) {
    bool isNew = i < result.ndim - tensor.ndim;
    if ((shape[i] == -1 && !isNew) || shape[i] == result.shape[i]) continue;
    if (result.shape[i] != 1 || shape[i] < 0) fail();
    result.shape[i] = shape[i];
    result.strides[i] = 0;
  }
  return result;
}

TensorView reinterpret(TensorView tensor, DLDataType dtype) {
  int64_t from = tensor.dtype.bits / 8, to = dtype.bits / 8;
  tensor.dtype = dtype;
  if (from == to) return tensor;
  int last = tensor.ndim - 1;
  bool fits = last >= 0 && tensor.strides[last] == 1 && tensor.byteOffset % to == 0;
  for (int i = 0; i <= last; ++i) {
    int64_t& elements = i == last ? tensor.shape[i] : tensor.strides[i];
    fits = fits && elements * from % to == 0;
    elements = elements * from / to;
  }
  if (!fits) refuse("a view with another element size, which the tensor's strides do not allow");
  return tensor;
}

}  // namespace nk::torch
