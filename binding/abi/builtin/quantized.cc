// The ops on quantised matrices. lib/ops has checked their arguments.
#include "call/matmul.h"
#include "ops/quantized/dequantize.h"
#include "ops/quantized/retile.h"
#include "packing.h"

namespace nk::builtin {

namespace {

int bandBytes(Device&, Tensor, int format, int groupSize, int columns) {
  return formats::TileLayout({format, groupSize}, columns).band_bytes;
}

void retile(Device& device, Tensor target, Tensor source, int format, int groupSize, int columns,
            bool toRows) {
  Tensor rows = toRows ? target : source, bands = toRows ? source : target;
  quantized::retile(*gpuOf(device), {dataOf<uint8_t>(&rows), dataOf<uint8_t>(&bands), rows.shape[0],
                                     rows.shape[1], formats::TileMap({format, groupSize}, columns), toRows});
}

void dequantizeOp(Device& device, Tensor out, OptionalTensor ids, int64_t rows, Tensor bytes, int format,
                  int groupSize, OptionalTensor order) {
  const int64_t columns = out.shape[out.ndim - 1];
  device.checkingIndices([&](IndexFault* fault) {
    quantized::dequantize(gpuOf(device), {.out = out.data(),
                                          .element = elementOf(out.dtype),
                                          .rows = out.numel() / columns,
                                          .columns = int(columns),
                                          .bytes = dataOf<uint8_t>(&bytes),
                                          .stored_rows = rows,
                                          .pitch = bytes.shape[1],
                                          .packing = packingOf(format, groupSize, order),
                                          .ids = dataOf<void>(ids),
                                          .has_wide_ids = ids && ids->dtype.bits == 64,
                                          .fault = fault});
  });
}

// For a GPU. Gives false, having done nothing, if its tensor cores lack the dtype of `x`.
bool tiledLinear(Device& device, Tensor out, Tensor x, OptionalTensor bias, OptionalTensor gateBias,
                 OptionalTensor residual, matmul::Activation activation, Tensor weight, OptionalTensor gate,
                 int format, int groupSize, int64_t request) {
  if (x.dtype.code == kDLBfloat && !gpuOf(device)->traits.architecture.has_bfloat16()) return false;
  const formats::Packing packing{format, groupSize};
  linear(out, x, weight, {bias, gate, gateBias, residual, activation, &packing, &packing}, request);
  return true;
}

}  // namespace

void defineQuantized(Exports& ops) {
  define(ops, "band_bytes", bandBytes);
  define(ops, "retile", retile);
  define(ops, "dequantize", dequantizeOp);
  define(ops, "tiled_linear", tiledLinear);
}

}  // namespace nk::builtin
