// The steps of a mixture of experts before and after its grouped products (product.h). A choice is one of a
// token's experts. Choices are numbered by token, and each gets a row, so that an expert's rows are
// neighbours.
#pragma once

#include "launch/gpu.h"
#include "product.h"

namespace nk::quantized {

inline constexpr int kRoutingThreads = 1024, kMaxExperts = kRoutingThreads;

struct RoutingParams {
  /// [tokens][experts], and [tokens][width] of 16-bit floats. `width` is a multiple of 8.
  const float* logits;
  const void* x;
  int tokens, experts, active, width;
  /// Whether a token's shares are scaled to sum to 1.
  bool renormalizes;
  /// For each choice: its probability, and its row.
  float* shares;
  int* places;
  /// [choices][width]: each choice's token, in its row.
  void* rows;
  /// These divide the rows into runs of at most `run_rows`. The order within an expert's rows is arbitrary.
  ExpertRun* runs;
  int run_count, run_rows;
  /// Which steps a launch takes. One that groups has a single block.
  bool chooses, groups, copies;
};

NK_DECLARE_KERNEL(route_to_experts, RoutingParams)

/// Adds the rows of each token's choices, times their shares, to its row of `total`.
struct CombineParams {
  float* total;
  const void* rows;
  const float* shares;
  const int* places;
  int tokens, active, width;
};

inline constexpr int kCombineThreads = 128;

NK_DECLARE_KERNEL(combine_experts, CombineParams)

inline void route(Gpu& gpu, RoutingParams p) {
  const auto launch = [&](int blocks, bool chooses, bool groups, bool copies) {
    p.chooses = chooses, p.groups = groups, p.copies = copies;
    gpu.launch(kernels::route_to_experts, {}, {{blocks}, kRoutingThreads}, p);
  };
  // A warp takes a token to choose for, or a choice to copy. A launch is saved where one block has enough
  // warps.
  constexpr int kWarps = kRoutingThreads / kWarpSize;
  const int choosers = ceil_div(p.tokens, kWarps), copiers = ceil_div(p.tokens * p.active, kWarps);
  if (choosers > 1) launch(choosers, true, false, false);
  launch(1, choosers == 1, true, copiers == 1);
  if (copiers > 1) launch(copiers, false, false, true);
}

inline void combine(Gpu& gpu, Element element, const CombineParams& p) {
  gpu.launch(kernels::combine_experts, {element},
             {{p.tokens, ceil_div(p.width, 4 * kCombineThreads)}, kCombineThreads}, p);
}

}  // namespace nk::quantized
