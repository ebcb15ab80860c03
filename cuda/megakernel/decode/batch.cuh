// The two sides of a GEMV, for matrices in any format: the producer streams a block's rows a batch at a time,
// and the workers multiply them in the same order.
#pragma once

#include "quantized.cuh"

namespace nk::megakernel {

/// Calls `visit(weights, columns, groups, task, is_joined)` for each part of a batch and a chunk that lies in
/// one matrix, which has that many `columns`. In an expert's task, the chunk is the expert's place in the
/// input. The quantised down projections of narrow experts are joined into one task, whose `groups` are those
/// of expert 0.
template <typename Visit>
__device__ __forceinline__ void for_each_task(const DecodePlan& plan, const StageEntry& entry,
                                              const Route& route, Stage stage, Share batch, Chunk chunk,
                                              Visit visit) {
  const MixtureShape& mixture = plan.shape.mixture;
  const bool is_split = stage == kDown && has_experts(plan);
  const int columns = is_split ? mixture.width : plan.products[stage].columns;
  for_each_part(plan, route, stage, batch, [&](int matrix, Share groups, int start) {
    const int first_group = groups.first;
    int choice = 0;
#pragma unroll 1
    do {
      Task task{groups.count, start, chunk};
      bool is_joined = false;
      if (is_split) {
        matrix = choice == mixture.active;
        is_joined = warp_uniform(choice == 0 && columns <= kPieceColumns && is_quantized(entry.matrices[0]));
        groups.first = first_group + (is_joined ? 0 : route.experts[choice] * plan.products[kDown].groups);
        task.chunk = {choice * columns, is_joined ? mixture.active * columns : columns};
        if (is_joined) task.span_columns = columns, choice = mixture.active - 1;
      }
      visit(entry.matrices[matrix], columns, groups, task, is_joined);
    } while (is_split && ++choice < mixture.chosen());
  });
}

/// Multiplies a batch of the current stage by one chunk of the input, and stores the partial sums.
template <typename T, int Tokens>
__device__ __forceinline__ void multiply_batch(Worker<Tokens>& worker, Stage stage, Share batch, Chunk chunk,
                                               float divisor) {
  if constexpr (kQuantized) {
    // An expert's columns need not start at a whole piece, so a warp reads slices that others have received.
    if (Tokens == 1 && stage == kDown && has_experts(worker.plan)) sync_workers();
    for_each_task(worker.plan, worker.entry(), worker.shared().route, stage, batch, chunk,
                  [&](const Weights& weights, int columns, Share, Task task, bool) {
                    task.divisor = divisor;
                    worker.expert_column = task.chunk.first - chunk.first;
                    warp_uniform(is_quantized(weights))
                        ? multiply_quantized<T>(worker, weights, columns, task)
                        : multiply_plain<T, false>(worker, task);
                  });
    worker.expert_column = 0;
  } else {
    multiply_plain<T, false>(worker, {batch.count, 0, chunk, divisor});
  }
}

/// Pushes this block's weights of a stage.
__device__ __forceinline__ void stream_product(RingWriter& ring, const DecodePlan& plan,
                                               const StageEntry& entry, const Route& route, Stage stage,
                                               int bytes_in_flight) {
  const Product& product = plan.products[stage];
  const Share share = stage == kHead ? head_share(plan, stage) : layer_share(plan, stage);
#pragma unroll 1
  for (int start = 0; start < share.count; start += kBatchGroups) {
    const Share batch = share.batch(start);
    if constexpr (kQuantized) {
#pragma unroll 1
      for (int column = 0; column < product.columns; column += plan.chunk_columns) {
        for_each_task(
            plan, entry, route, stage, batch, chunk_at(plan, product, column),
            [&](const Weights& weights, int columns, Share groups, const Task& task, bool is_joined) {
              const Chunk chunk{column, task.chunk.columns};
              const auto span_start = [&](int span) {
                return is_joined ? int2{route.experts[span] * product.groups, 0}
                                 : int2{0, column / kPieceColumns + span};
              };
              if (warp_uniform(is_quantized(weights)))
                return stream_quantized(ring, plan, weights, columns, groups, task, bytes_in_flight,
                                        span_start);
              stream_plain(ring, plan, groups.count, chunk, bytes_in_flight,
                           [&](int index) { return row_address(weights, groups.row(index)); });
            });
      }
    } else {
      // With one format, the order of the pieces depends neither on the matrices nor on the chunks.
      stream_plain(ring, plan, batch.count, {0, product.columns}, bytes_in_flight, [&](int index) {
        const auto [matrix, row] = locate(plan, stage, batch, index);
        return row_address(entry.matrices[matrix], row);
      });
    }
  }
}

}  // namespace nk::megakernel
