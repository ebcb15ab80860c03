#include "host_operations.h"

#include <algorithm>
#include <cstring>
#include <numeric>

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

// Orders NaN after every other value.
template <class Number>
bool isLess(Number a, Number b) {
  return a < b || (a == a && b != b);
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

// index_select, with its result on the CPU.
TensorView gather(const TensorView& tensor, int64_t dimension, Sizes indices) {
  int at = wrapDimension(dimension, tensor.ndim);
  TensorView source = convert(tensor, {{}, {}, &deviceFor(kCpuType, -1)}, kContiguousFormat, false);
  Shape shape(source.shape, source.shape + source.ndim);
  int64_t size = std::exchange(shape[at], indices.size());
  for (int64_t index : indices) {
    if (index < 0 || index >= size) refuse("index " + std::to_string(index) + " of " + std::to_string(size));
  }
  TensorView result = empty(shape, {}, &source);
  if (result.numel() == 0) return result;
  int64_t rowBytes = productOf(Sizes(shape).subspan(at + 1)) * (source.dtype.bits / 8);
  char* next = result.data();
  for (int64_t outer = 0, count = productOf(Sizes(shape).first(at)); outer < count; ++outer) {
    for (int64_t index : indices) {
      std::memcpy(next, source.data() + (outer * size + index) * rowBytes, rowBytes);
      next += rowBytes;
    }
  }
  return result;
}

}  // namespace

TensorView indexSelect(const TensorView& tensor, int64_t dimension, const TensorView& indices) {
  if (indices.ndim > 1 || indices.dtype.code != kDLInt) refuse("indices that are no vector of integers");
  Numbers<int64_t> numbers(indices);
  return deliver(gather(tensor, dimension, {numbers.begin(), numbers.end()}), tensor);
}

TensorView maskedSelect(const TensorView& tensor, const TensorView& mask) {
  if (mask.dtype.code != kDLBool) refuse("a mask that is not of type bool");
  Shape shape = broadcastShape(shapeOf(tensor), shapeOf(mask)), indices;
  Numbers<int64_t> flags(expand(mask, shape));
  for (int64_t i = 0, count = productOf(shape); i < count; ++i) {
    if (flags[i]) indices.push_back(i);
  }
  return deliver(gather(flatten(expand(tensor, shape), 0, -1), 0, indices), tensor);
}

TensorView flip(const TensorView& tensor, Sizes dimensions) {
  TensorView flipped = tensor;
  for (int64_t dimension : dimensions) {
    Shape backwards(tensor.shape[wrapDimension(dimension, tensor.ndim)]);
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    flipped = gather(flipped, dimension, backwards);
  }
  return copyInto(emptyLike(tensor), flipped);
}

std::pair<TensorView, TensorView> sort(const TensorView& tensor, int64_t dimension, bool descending) {
  return withNumberType(tensor, [&]<class Number>(Number) {
    Numbers<Number> rows(transpose(tensor, dimension, -1)), values(shapeOf(rows.tensor));
    Numbers<int64_t> indices(shapeOf(rows.tensor));
    int64_t length = shapeOf(rows.tensor).back();
    for (int64_t first = 0; first < tensor.numel(); first += length) {
      const Number* row = &rows[first];
      int64_t* order = &indices[first];
      std::iota(order, order + length, 0);
      std::stable_sort(order, order + length, [&](int64_t a, int64_t b) {
        return descending ? isLess(row[b], row[a]) : isLess(row[a], row[b]);
      });
      for (int64_t i = 0; i < length; ++i) values[first + i] = row[order[i]];
    }
    return std::pair{copyInto(emptyLike(tensor), transpose(values.tensor, dimension, -1)),
                     copyInto(emptyLike(tensor, {toScalarType(indices.tensor.dtype), {}}),
                              transpose(indices.tensor, dimension, -1))};
  });
}

TensorView amax(const TensorView& tensor, Sizes dimensions, bool keepDimensions) {
  Reduction reduction = arrangeReduction(tensor, dimensions, keepDimensions);
  int64_t length = shapeOf(reduction.rows).back();
  if (length == 0) refuse("the largest of no values");
  return withNumberType(tensor, [&]<class Number>(Number) {
    Numbers<Number> rows(reduction.rows), largest(reduction.resultShape);
    const Number* row = rows.begin();
    for (Number& value : largest) {
      value = *std::max_element(row, row + length, isLess<Number>);
      row += length;
    }
    return deliver(largest.tensor, tensor);
  });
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
  if (left.storage->device.isCuda()) {
    refuse("a matrix product on the GPU (aten::mm or aten::matmul), which needs libtorch and cuBLAS");
  }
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
  TensorView product = withNumberType(left, [&]<class Number>(Number) {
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
  });
  if (left.ndim == 1) product = squeeze(product, -2);
  return right.ndim == 1 ? squeeze(product, -1) : product;
}

}  // namespace nk::torch
