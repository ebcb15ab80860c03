// The recurrence of DeltaNet layers.
#include "op.h"
#include "ops/delta_rule/delta_rule.h"

namespace nk::builtin {

namespace {

void deltaRule(Device& device, Tensor out, Tensor states, Tensor queries, Tensor keys, Tensor values,
               Tensor decays, Tensor betas, Tensor offsets, Tensor slots) {
  const auto size = [](Tensor tensor, int dim) { return static_cast<int>(tensor.shape[dim]); };
  delta_rule::run(gpuOf(device),
                  {dataOf<float>(&out), dataOf<float>(&states), dataOf<float>(&queries), dataOf<float>(&keys),
                   dataOf<float>(&values), dataOf<float>(&decays), dataOf<float>(&betas),
                   dataOf<int32_t>(&offsets), dataOf<int32_t>(&slots), size(slots, 0), size(keys, 1),
                   size(values, 1), size(keys, 2), size(values, 2)});
}

}  // namespace

void defineDeltaRule(Exports& ops) { define(ops, "delta_rule", deltaRule); }

}  // namespace nk::builtin
