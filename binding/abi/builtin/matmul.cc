// matmul and linear. lib/ops/matmul has checked their arguments.
#include "call/matmul.h"

#include "op.h"

namespace nk::builtin {

namespace {

void matmulOp(Device&, Tensor out, Tensor a, Tensor b, int64_t request) { matrixProduct(out, a, b, request); }

void linearOp(Device&, Tensor out, Tensor x, Tensor weight, OptionalTensor bias, OptionalTensor gate,
              OptionalTensor gateBias, OptionalTensor residual, matmul::Activation activation,
              int64_t request) {
  linear(out, x, weight, {bias, gate, gateBias, residual, activation}, request);
}

}  // namespace

void defineMatmul(Exports& ops) {
  define(ops, "matmul", matmulOp);
  define(ops, "linear", linearOp);
}

}  // namespace nk::builtin
