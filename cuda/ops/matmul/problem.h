// A batch of matrix products with a fused epilogue:
//
//   out = activation(x weightᵀ + bias) + residual
//   out = activation(x gateᵀ + gate_bias) * (x weightᵀ + bias) + residual     (gated)
//
// `x` is rows x depth, and `weight` and `gate` are columns x depth. Sums and the epilogue are in float32, and
// the result is rounded once.
#pragma once

#include "launch/kernel.h"

namespace nk::matmul {

/// In the order of ACTIVATIONS in lib/ops/matmul.
enum class Activation { kNone, kRelu, kGelu, kGeluTanh, kSilu, kSigmoid };

/// An index along each of the two batch axes.
struct Batch {
  int inner, outer;
};

/// A batch of matrices. Strides are in elements, and are zero along an axis that repeats or has one element.
struct Matrices {
  void* data = nullptr;
  int64_t row = 0, column = 0, inner_batch = 0, outer_batch = 0;

  template <typename T>
  NK_ANYWHERE T* at(Batch batch, int64_t row_index, int64_t column_index) const {
    return static_cast<T*>(data) + batch.inner * inner_batch + batch.outer * outer_batch + row_index * row +
           column_index * column;
  }
};

/// All that the epilogue needs. The matrices are rows x columns, and those that are absent have no data.
struct Output {
  Matrices out, residual, bias, gate_bias;
  int rows, columns;
  Activation activation;
  bool gated;
  /// Whether `out` and `residual` are float32, although the factors and the biases have 16 bits.
  bool widened;
  /// Whether every row of the four matrices is made of whole, aligned runs of 16 bytes. Planning sets it.
  bool aligned;
};

/// The most rows, columns or depth. Indices are 32-bit, and may pass the end by some tiles.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 4096;

struct Problem {
  Element element;
  Matrices x, weight, gate;
  Output output;
  /// Only this extent may be zero.
  int depth;
  Batch batches;
  /// The caller's promise that no kernel which may still be running writes the weight or the gate.
  bool has_constant_weights;

  int64_t batch_count() const { return int64_t{batches.inner} * batches.outer; }
  int element_bytes() const { return element == Element::kFloat32 ? 4 : 2; }
};

}  // namespace nk::matmul
