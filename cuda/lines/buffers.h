// On the CPU, an op reads part of a line into a contiguous buffer of the type that it computes in, works on
// that with vector instructions, and writes it back. So only these functions know of dtypes and strides.
#pragma once

#include "lines.h"
#include "numbers.h"

namespace nk::lines {

/// Reads `count` elements of `tensor`, from element `offset` on and `step` apart. The buffer's type is the
/// `Computed` one of the tensor's kind.
void read(float* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);
void read(double* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);
void read(int64_t* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);

/// The reverse. A tensor of integers must be int64.
void write(const float* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);
void write(const double* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);
void write(const int64_t* buffer, const DLTensor& tensor, int64_t offset, int64_t step, int count);

/// The sum, in an order that depends on `count` alone.
template <typename Number>
Number sum_of(const Number* buffer, int count);

/// The largest value that is not NaN, or `least` if that is larger.
template <typename Number>
Number max_of(const Number* buffer, int count, Number least);

/// A buffer of this many elements stays in the L1 cache.
inline constexpr int kBufferLength = 2048;

/// How many lines, or slices of them, of this length are worth handing to another thread.
inline int64_t grain_for(int64_t length) { return ceil_div<int64_t>(32768, length + 16); }

/// Calls `work` with a zero of the type that this dtype is computed in.
template <typename Work>
void with_computed_type(DLDataType dtype, Work work) {
  const Kind kind = kind_of(dtype);
  kind == kInteger ? work(int64_t{}) : kind == kFloat64 ? work(double{}) : work(float{});
}

}  // namespace nk::lines
