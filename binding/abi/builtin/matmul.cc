// matmul and linear. lib/ops has checked their arguments.
#include "call/matmul.h"

#include "op.h"
#include "packing.h"

namespace nk::builtin {

namespace {

void matmulOp(Device&, Tensor out, Tensor a, Tensor b, int64_t request) { matrixProduct(out, a, b, request); }

void linearOp(Device&, Tensor out, Tensor x, Tensor weight, OptionalTensor bias, OptionalTensor gate,
              OptionalTensor gateBias, OptionalTensor residual, matmul::Activation activation,
              int64_t request) {
  linear(out, x, weight, {bias, gate, gateBias, residual, activation}, request);
}

// For the CPU. The weight and the gate are each floats of any dtype, or the bytes of a quantised matrix.
void mixedLinearOp(Device&, Tensor out, Tensor x, OptionalTensor bias, OptionalTensor gateBias,
                   OptionalTensor residual, matmul::Activation activation, Tensor weight, int format,
                   int groupSize, OptionalTensor order, OptionalTensor gate, int gateFormat,
                   int gateGroupSize, OptionalTensor gateOrder) {
  const formats::Packing packings[] = {packingOf(format, groupSize, order),
                                       packingOf(gateFormat, gateGroupSize, gateOrder)};
  linear(out, x, weight, {bias, gate, gateBias, residual, activation, &packings[0], &packings[1]});
}

}  // namespace

void defineMatmul(Exports& ops) {
  define(ops, "matmul", matmulOp);
  define(ops, "linear", linearOp);
  define(ops, "mixed_linear", mixedLinearOp);
}

}  // namespace nk::builtin
