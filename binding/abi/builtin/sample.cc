// Sampling tokens from logits.
#include "ops/sample/sample.h"

#include "op.h"

namespace nk::builtin {

namespace {

void sampleRows(Device& device, Tensor results, OptionalTensor chosen, Tensor logits, Tensor words) {
  const auto size = [](Tensor tensor, int dim) { return static_cast<int>(tensor.shape[dim]); };
  sample::run(gpuOf(device), {dataOf<sample::Logprob>(&results), dataOf<int32_t>(chosen),
                              dataOf<float>(&logits), dataOf<int32_t>(&words), logits.strides[0],
                              size(logits, 1), size(results, 0), size(results, 1)});
}

}  // namespace

void defineSampling(Exports& ops) { define(ops, "sample", sampleRows); }

}  // namespace nk::builtin
