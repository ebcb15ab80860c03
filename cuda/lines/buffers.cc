#include "buffers.h"

#include "cpu/numeric.h"
#include "cpu/vectors.h"

namespace nk::lines {

namespace {

template <typename Element, typename Number, typename Convert>
void read_as(Number* __restrict buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count,
             Convert convert) {
  const Element* source = static_cast<const Element*>(tensor.data) + offset;
  if (step == 1) {
    cpu::with_vectors([=]<int> {
      for (int i = 0; i < count; ++i) buffer[i] = convert(source[i]);
    });
  } else {
    for (int i = 0; i < count; ++i) buffer[i] = convert(source[i * step]);
  }
}

template <typename Number, typename Convert>
void write_as(const Number* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count,
              Convert convert) {
  auto* target = static_cast<decltype(convert(*buffer))*>(tensor.data) + offset;
  if (step == 1) {
    cpu::with_vectors([=]<int> {
      for (int i = 0; i < count; ++i) target[i] = convert(buffer[i]);
    });
  } else {
    for (int i = 0; i < count; ++i) target[i * step] = convert(buffer[i]);
  }
}

constexpr auto kUnchanged = [](auto value) { return value; };

// Keeps 32 running results whatever the width of the vectors, so that all processors round alike.
template <typename Number, typename Combine>
Number fold(const Number* buffer, int count, Number result, Combine combine) {
  constexpr int kColumns = 32;
  const int whole = count / kColumns * kColumns;
  if (whole > 0) {
    cpu::with_vectors([&]<int> {
      Number columns[kColumns];
      std::copy_n(buffer, kColumns, columns);
      for (Number& column : columns) column = combine(result, column);
      for (int row = kColumns; row < whole; row += kColumns) {
#pragma GCC unroll 1
        for (int i = 0; i < kColumns; ++i) columns[i] = combine(columns[i], buffer[row + i]);
      }
      for (int width = kColumns / 2; width > 0; width /= 2) {
        for (int i = 0; i < width; ++i) columns[i] = combine(columns[i], columns[i + width]);
      }
      result = columns[0];
    });
  }
  for (int i = whole; i < count; ++i) result = combine(result, buffer[i]);
  return result;
}

}  // namespace

void read(float* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  const Kind kind = kind_of(tensor.dtype);
  if (kind == kFloat32) return read_as<float>(buffer, tensor, offset, step, count, kUnchanged);
  if (kind == kFloat16) {
    return read_as<uint16_t>(buffer, tensor, offset, step, count,
                             [](uint16_t bits) { return cpu::widen_half(bits); });
  }
  read_as<uint16_t>(buffer, tensor, offset, step, count,
                    [](uint16_t bits) { return cpu::widen_bfloat16(bits); });
}

void read(double* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  read_as<double>(buffer, tensor, offset, step, count, kUnchanged);
}

void read(int64_t* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  auto widen = [dtype = tensor.dtype](uint64_t bits) { return integer_of(bits, dtype); };
  if (tensor.dtype.bits == 8) read_as<uint8_t>(buffer, tensor, offset, step, count, widen);
  if (tensor.dtype.bits == 16) read_as<uint16_t>(buffer, tensor, offset, step, count, widen);
  if (tensor.dtype.bits == 32) read_as<uint32_t>(buffer, tensor, offset, step, count, widen);
  if (tensor.dtype.bits == 64) read_as<int64_t>(buffer, tensor, offset, step, count, kUnchanged);
}

void write(const float* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  const Kind kind = kind_of(tensor.dtype);
  if (kind == kFloat32) return write_as(buffer, tensor, offset, step, count, kUnchanged);
  if (kind == kFloat16)
    return write_as(buffer, tensor, offset, step, count,
                    [](float value) { return cpu::narrow_to_half(value); });
  write_as(buffer, tensor, offset, step, count, [](float value) { return cpu::narrow_to_bfloat16(value); });
}

void write(const double* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  write_as(buffer, tensor, offset, step, count, kUnchanged);
}

void write(const int64_t* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count) {
  write_as(buffer, tensor, offset, step, count, kUnchanged);
}

template <typename Number>
Number sum_of(const Number* buffer, int count) {
  return fold(buffer, count, Number{0}, [](Number a, Number b) { return plus(a, b); });
}

template <typename Number>
Number max_of(const Number* buffer, int count, Number least) {
  return fold(buffer, count, least, [](Number best, Number next) { return next > best ? next : best; });
}

template float sum_of(const float*, int);
template double sum_of(const double*, int);
template int64_t sum_of(const int64_t*, int);
template float max_of(const float*, int, float);
template double max_of(const double*, int, double);
template int64_t max_of(const int64_t*, int, int64_t);

}  // namespace nk::lines
