// The op of DeltaNet layers. lib/ops/delta has checked its arguments.
#include "call/matmul.h"
#include "op.h"
#include "ops/delta_rule/delta_rule.h"

namespace nk::builtin {

namespace {

delta_rule::Rows rowsOf(Tensor tensor) {
  return {tensor.data(), tensor.shape[0] > 1 ? tensor.strides[0] : 0};
}

void deltaRule(Device& device, Tensor out, Tensor memory, Tensor input, Tensor gate, Tensor beta, Tensor step,
               Tensor filters, Tensor stepBias, Tensor logRate, Tensor norm, Tensor offsets, Tensor lengths,
               Tensor slots, int keyHeads, int keySize, float epsilon, int longest) {
  delta_rule::run(gpuOf(device), elementOf(input.dtype),
                  {.out = rowsOf(out),
                   .input = rowsOf(input),
                   .gate = rowsOf(gate),
                   .beta = rowsOf(beta),
                   .step = rowsOf(step),
                   .memory = dataOf<float>(&memory),
                   .filters = dataOf<float>(&filters),
                   .step_bias = dataOf<float>(&stepBias),
                   .log_rate = dataOf<float>(&logRate),
                   .norm = dataOf<float>(&norm),
                   .offsets = dataOf<int32_t>(&offsets),
                   .lengths = dataOf<int32_t>(&lengths),
                   .slots = dataOf<int32_t>(&slots),
                   .rows = int(input.shape[0]),
                   .sequences = int(slots.shape[0]),
                   .slot_count = int(memory.shape[0]),
                   .key_heads = keyHeads,
                   .value_heads = int(beta.shape[1]),
                   .key_size = keySize,
                   .value_size = int(norm.shape[0]),
                   .taps = int(filters.shape[2]),
                   .epsilon = epsilon},
                  longest);
}

}  // namespace

void defineDeltaRule(Exports& ops) { define(ops, "delta_rule", deltaRule); }

}  // namespace nk::builtin
