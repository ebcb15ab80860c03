// The three steps of a mixture of experts on a GPU. lib/ops has checked their arguments.
#include "call/matmul.h"
#include "op.h"
#include "ops/quantized/routing.h"

namespace nk::builtin {

namespace {

using quantized::ExpertRun;

void routeToExperts(Device& device, Tensor rows, Tensor shares, Tensor places, Tensor runs, Tensor x,
                    Tensor logits, int runRows, bool renormalizes) {
  quantized::route(*gpuOf(device), {.logits = dataOf<float>(&logits),
                                    .x = x.data(),
                                    .tokens = int(x.shape[0]),
                                    .experts = int(logits.shape[1]),
                                    .active = int(shares.shape[1]),
                                    .width = int(x.shape[1]),
                                    .renormalizes = renormalizes,
                                    .shares = dataOf<float>(&shares),
                                    .places = dataOf<int>(&places),
                                    .rows = rows.data(),
                                    .runs = dataOf<ExpertRun>(&runs),
                                    .run_count = int(runs.shape[0]),
                                    .run_rows = runRows});
}

void groupedLinear(Device& device, Tensor out, Tensor rows, Tensor runs, int runRows, int experts,
                   matmul::Activation activation, Tensor weight, OptionalTensor gate, int format,
                   int groupSize) {
  const matmul::Problem problem{.element = elementOf(rows.dtype),
                                .x = {rows.data(), rows.shape[1], 1},
                                .weight = {weight.data()},
                                .gate = {dataOf<void>(gate)},
                                .output = {.out = {out.data(), out.shape[1], 1},
                                           .rows = int(out.shape[0]),
                                           .columns = int(out.shape[1]),
                                           .activation = activation,
                                           .gated = gate != nullptr},
                                .depth = int(rows.shape[1]),
                                .batches = {1, 1}};
  quantized::multiply(*gpuOf(device), problem, {format, groupSize}, {},
                      {dataOf<ExpertRun>(&runs), int(runs.shape[0]), runRows, experts});
}

void combineExperts(Device& device, Tensor total, Tensor rows, Tensor shares, Tensor places) {
  quantized::combine(*gpuOf(device), elementOf(rows.dtype),
                     {dataOf<float>(&total), rows.data(), dataOf<float>(&shares), dataOf<int>(&places),
                      int(total.shape[0]), int(shares.shape[1]), int(total.shape[1])});
}

}  // namespace

void defineExperts(Exports& ops) {
  define(ops, "route_to_experts", routeToExperts);
  define(ops, "grouped_linear", groupedLinear);
  define(ops, "combine_experts", combineExperts);
}

}  // namespace nk::builtin
