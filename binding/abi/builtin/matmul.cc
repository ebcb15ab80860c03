// matmul, linear and dequantize. lib/ops has checked their arguments.
#include "call/matmul.h"

#include "op.h"
#include "ops/quantized/dequantize.h"

namespace nk::builtin {

namespace {

void matmulOp(Device&, Tensor out, Tensor a, Tensor b, int64_t request) { matrixProduct(out, a, b, request); }

void linearOp(Device&, Tensor out, Tensor x, Tensor weight, OptionalTensor bias, OptionalTensor gate,
              OptionalTensor gateBias, OptionalTensor residual, matmul::Activation activation,
              int64_t request) {
  linear(out, x, weight, {bias, gate, gateBias, residual, activation}, request);
}

formats::Packing packingOf(int format, int groupSize, OptionalTensor columnOrder) {
  return {format, groupSize, dataOf<int32_t>(columnOrder)};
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

void dequantizeOp(Device& device, Tensor out, OptionalTensor ids, Tensor bytes, int format, int groupSize,
                  OptionalTensor order) {
  const int64_t columns = out.shape[out.ndim - 1];
  device.checkingIndices([&](IndexFault* fault) {
    quantized::dequantize(gpuOf(device), {.out = out.data(),
                                          .element = elementOf(out.dtype),
                                          .rows = out.numel() / columns,
                                          .columns = int(columns),
                                          .bytes = dataOf<uint8_t>(&bytes),
                                          .stored_rows = bytes.shape[0],
                                          .pitch = bytes.shape[1],
                                          .packing = packingOf(format, groupSize, order),
                                          .ids = dataOf<void>(ids),
                                          .has_wide_ids = ids && ids->dtype.bits == 64,
                                          .fault = fault});
  });
}

}  // namespace

void defineMatmul(Exports& ops) {
  define(ops, "matmul", matmulOp);
  define(ops, "linear", linearOp);
  define(ops, "mixed_linear", mixedLinearOp);
  define(ops, "dequantize", dequantizeOp);
}

}  // namespace nk::builtin
