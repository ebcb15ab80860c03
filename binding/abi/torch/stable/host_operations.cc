#include "host_operations.h"

#include <algorithm>
#include <numeric>

#include "call/matmul.h"
#include "line_operations.h"
#include "shim.h"

namespace nk::torch {

namespace {

using Shape = std::vector<int64_t>;

int64_t productOf(Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies{});
}

// A contiguous CPU tensor of doubles or 64-bit integers, which hold the values of every other real dtype.
template <class Number>
struct Numbers {
  static TensorOptions options() {
    return {
        toScalarType({std::is_integral_v<Number> ? kDLInt : kDLFloat, 64, 1}), {}, &deviceFor(kCpuType, -1)};
  }
  explicit Numbers(const TensorView& source) : tensor(convert(source, options(), kContiguousFormat, false)) {}
  explicit Numbers(Sizes shape) : tensor(empty(shape, options())) {}

  Number* begin() const { return reinterpret_cast<Number*>(tensor.data()); }
  Number* end() const { return begin() + tensor.numel(); }
  Number& operator[](int64_t index) const { return begin()[index]; }

  TensorView tensor;
};

// Calls `work` with a zero of the type to compute in.
template <class Work>
auto withNumberType(const TensorView& tensor, Work work) {
  auto [code, bits, lanes] = tensor.dtype;
  if (code == kDLComplex || (code == kDLUInt && bits == 64)) {
    refuse("arithmetic on " + std::string(kScalarTypes.nameOf(toScalarType(tensor.dtype))));
  }
  return code == kDLInt || code == kDLUInt || code == kDLBool ? work(int64_t{}) : work(double{});
}

// `result` with the dtype and the device of `model`.
TensorView deliver(const TensorView& result, const TensorView& model) {
  return convert(result, {toScalarType(model.dtype), {}, &model.storage->device}, kContiguousFormat, false);
}

void requireAlike(const TensorView& left, const TensorView& right, const std::string& operation) {
  if (packDType(left.dtype) == packDType(right.dtype) && &left.storage->device == &right.storage->device)
    return;
  refuse(operation + " of tensors that differ in dtype or device");
}

// `expand` refuses the operands that do not fit this shape.
Shape broadcastShape(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape(a.begin(), a.end());
  for (size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
    if (shape[at] == 1) shape[at] = b[i];
  }
  return shape;
}

}  // namespace

TensorView maskedSelect(const TensorView& tensor, const TensorView& mask) {
  if (mask.dtype.code != kDLBool) refuse("a mask that is not of type bool");
  Shape shape = broadcastShape(shapeOf(tensor), shapeOf(mask)), indices;
  Numbers<int64_t> flags(expand(mask, shape));
  for (int64_t i = 0, count = productOf(shape); i < count; ++i) {
    if (flags[i]) indices.push_back(i);
  }
  Numbers<int64_t> numbers(Shape{std::ssize(indices)});
  std::ranges::copy(indices, numbers.begin());
  return indexSelect(flatten(expand(tensor, shape), 0, -1), 0, numbers.tensor);
}

TensorView subtract(const TensorView& left, const TensorView& right, double alpha) {
  requireAlike(left, right, "the difference");
  Shape shape = broadcastShape(shapeOf(left), shapeOf(right));
  return withNumberType(left, [&]<class Number>(Number) {
    Numbers<Number> a(expand(left, shape)), b(expand(right, shape)), difference(shape);
    std::transform(a.begin(), a.end(), b.begin(), difference.begin(),
                   [&](Number x, Number y) { return x - static_cast<Number>(alpha) * y; });
    return copyInto(emptyLike(expand(left, shape)), difference.tensor);
  });
}

TensorView matmul(const TensorView& left, const TensorView& right) {
  requireAlike(left, right, "the matrix product");
  // A vector counts as a matrix of one row on the left, and of one column on the right.
  TensorView a = left.ndim == 1 ? unsqueeze(left, 0) : left,
             b = right.ndim == 1 ? unsqueeze(right, 1) : right;
  if (a.ndim < 2 || b.ndim < 2 || a.shape[a.ndim - 1] != b.shape[b.ndim - 2]) {
    refuse("the matrix product of shapes " + formatSizes(shapeOf(left)) + " and " +
           formatSizes(shapeOf(right)));
  }
  int64_t height = a.shape[a.ndim - 2], depth = a.shape[a.ndim - 1], width = b.shape[b.ndim - 1];
  Shape batch = broadcastShape(shapeOf(a).first(a.ndim - 2), shapeOf(b).first(b.ndim - 2));
  auto batchOf = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const auto withKernels = [&] {
    Device& device = left.storage->device;
    TensorView target = empty(batchOf(height, width), {toScalarType(left.dtype), {}, &device});
    for (const TensorView* factor : {&a, &b}) factor->storage->use(device.currentStream(), false);
    target.storage->use(device.currentStream(), true);
    matrixProduct(target, a, b);
    return target;
  };
  const auto withLoops = [&]<class Number>(Number) {
    if (left.storage->device.isCuda()) {
      refuse("a matrix product of " + std::string(kScalarTypes.nameOf(toScalarType(left.dtype))) +
             " on the GPU (aten::mm or aten::matmul), which needs libtorch and cuBLAS");
    }
    Numbers<Number> x(expand(a, batchOf(height, depth))), y(expand(b, batchOf(depth, width)));
    Numbers<Number> sums(batchOf(height, width));
    std::ranges::fill(sums, 0);
    for (int64_t row = 0, rows = productOf(batch) * height; row < rows; ++row) {
      for (int64_t k = 0; k < depth; ++k) {
        Number factor = x[row * depth + k], *target = &sums[row * width];
        const Number* terms = &y[(row / height * depth + k) * width];
        for (int64_t column = 0; column < width; ++column) target[column] += factor * terms[column];
      }
    }
    return deliver(sums.tensor, left);
  };
  TensorView product = hasProductKernels(left.dtype) ? withKernels() : withNumberType(left, withLoops);
  if (left.ndim == 1) product = squeeze(product, -2);
  return right.ndim == 1 ? squeeze(product, -1) : product;
}

}  // namespace nk::torch
