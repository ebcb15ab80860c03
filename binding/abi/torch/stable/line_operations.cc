#include "line_operations.h"

#include <algorithm>
#include <numeric>

#include "call/pack_gpu.h"
#include "ops/indexing/indexing.h"
#include "ops/reduce/reduce.h"
#include "ops/sort/sort.h"
#include "visit.h"

namespace nk::torch {

namespace {

constexpr DLDataType kInt64{kDLInt, 64, 1}, kFloat32{kDLFloat, 32, 1};

bool isInteger(DLDataType dtype) {
  return dtype.code == kDLInt || dtype.code == kDLUInt || dtype.code == kDLBool;
}

TensorView cast(const TensorView& tensor, DLDataType dtype) {
  return convert(tensor, {toScalarType(dtype), {}}, {}, false);
}

// The kernels compute on no float8, whose values float32 holds exactly.
TensorView computable(const TensorView& tensor) {
  if (tensor.dtype.code == kDLComplex) refuse("arithmetic on complex numbers");
  return isInteger(tensor.dtype) || tensor.dtype.bits > 8 ? tensor : cast(tensor, kFloat32);
}

// A tensor arranged so that a reduction runs along its last dimension.
struct Reduction {
  TensorView rows;
  std::vector<int64_t> resultShape;
};

Reduction arrangeReduction(const TensorView& tensor, Sizes dimensions, bool keepDimensions) {
  bool reduced[kMaxDimensions] = {};
  std::fill_n(reduced, tensor.ndim, dimensions.empty());
  for (int64_t dimension : dimensions) reduced[wrapDimension(dimension, std::max(tensor.ndim, 1))] = true;

  // The reduced dimensions move to the end, and merge into one.
  std::vector<int64_t> order(tensor.ndim), rowsShape, resultShape;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int64_t i) { return !reduced[i]; });
  int64_t terms = 1;
  for (int i = 0; i < tensor.ndim; ++i) {
    if (reduced[i]) terms *= tensor.shape[i];
    if (!reduced[i]) rowsShape.push_back(tensor.shape[i]);
    if (!reduced[i] || keepDimensions) resultShape.push_back(reduced[i] ? 1 : tensor.shape[i]);
  }
  rowsShape.push_back(terms);
  return {reshape(permute(tensor, order), rowsShape), resultShape};
}

}  // namespace

TensorView sum(const TensorView& tensor, Sizes dimensions, bool keepDimensions,
               std::optional<int32_t> dtype) {
  TensorView source = convert(tensor, {dtype, {}}, {}, false);
  auto [rows, resultShape] = arrangeReduction(computable(source), dimensions, keepDimensions);
  TensorView result =
      empty(resultShape, {toScalarType(isInteger(rows.dtype) ? kInt64 : rows.dtype), {}}, &rows);
  Visit visit(result.storage->device);
  reduce::sum(gpuOf(result.storage->device), result.toDLTensor(), rows.toDLTensor(), rows.ndim - 1, false);
  return isInteger(source.dtype) && !dtype ? result : cast(result, source.dtype);
}

TensorView amax(const TensorView& tensor, Sizes dimensions, bool keepDimensions) {
  auto [rows, resultShape] = arrangeReduction(computable(tensor), dimensions, keepDimensions);
  if (shapeOf(rows).back() == 0) refuse("the largest of no values");
  TensorView result = empty(resultShape, {}, &rows);
  const DLTensor values = result.toDLTensor();
  Visit visit(result.storage->device);
  reduce::extreme(gpuOf(result.storage->device), &values, nullptr, rows.toDLTensor(), rows.ndim - 1, true);
  return cast(result, tensor.dtype);
}

std::pair<TensorView, TensorView> sort(const TensorView& tensor, int64_t dimension, bool descending) {
  const int at = wrapDimension(dimension, std::max(tensor.ndim, 1));
  TensorView source = computable(tensor), values = emptyLike(source);
  TensorView indices = emptyLike(source, {toScalarType(kInt64), {}});
  Visit visit(source.storage->device);
  nk::sort::sort(gpuOf(source.storage->device), values.toDLTensor(), indices.toDLTensor(),
                 source.toDLTensor(), at, descending);
  return {cast(values, tensor.dtype), indices};
}

TensorView indexSelect(const TensorView& tensor, int64_t dimension, const TensorView& indices) {
  if (indices.ndim > 1 || indices.dtype.code != kDLInt || indices.dtype.bits < 32)
    refuse("indices that are no vector of int32 or int64");
  Device& device = tensor.storage->device;
  const int at = wrapDimension(dimension, tensor.ndim);
  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  shape[at] = indices.numel();
  TensorView nearby = convert(indices, {{}, {}, &device}, {}, false), result = empty(shape, {}, &tensor);
  Visit visit(device);
  device.checkingIndices([&](IndexFault* fault) {
    indexing::select(gpuOf(device), result.toDLTensor(), tensor.toDLTensor(), at, nearby.toDLTensor(), fault);
  });
  return result;
}

TensorView flip(const TensorView& tensor, Sizes dimensions) {
  TensorView backwards = tensor;
  for (int64_t dimension : dimensions) {
    const int at = wrapDimension(dimension, tensor.ndim);
    backwards.byteOffset += (backwards.shape[at] - 1) * backwards.strides[at] * (tensor.dtype.bits / 8);
    backwards.strides[at] *= -1;
  }
  return copyInto(emptyLike(tensor), backwards);
}

}  // namespace nk::torch
