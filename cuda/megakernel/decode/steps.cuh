// The main loops of the decode kernel's producer and workers. decode.cu gives the overview.
#pragma once

#include "attention.cuh"
#include "delta.cuh"
#include "draw.cuh"
#include "head.cuh"
#include "primitives/wgmma.cuh"
#include "product.cuh"
#include "residual.cuh"
#include "route.cuh"

namespace nk::megakernel {

static_assert(kMaxStopTokens == kWarpSize);

// How many bytes of loads each block keeps in flight. The workers' polling loads queue behind them, so a
// deeper prefetch slows every exchange between blocks: on an H100 a step of Qwen3.5-0.8B is a tenth slower
// with three pieces in flight than with two.
constexpr int kLayerBytesInFlight = 32 << 10;
constexpr int kHeadBytesInFlight = 64 << 10;

/// The producer's loop: pushes the weights and KV cache tiles of every step, in the order of their use.
template <int Tokens>
__device__ __forceinline__ void stream_steps(RingWriter ring, TableReader table, const DecodePlan& plan,
                                             const DecodeShared<Tokens>& shared) {
  TilePages pages;
  for (int step = 0, layers = 0; step < plan.steps && !ring.closed(); ++step) {
#pragma unroll 1
    for (int index = plan.first_product(); index <= plan.end_product; ++index) {
      const Stage stage = index < plan.end_product ? stage_at(plan, index) : kHead;
      table.advance(plan);
      if (stage == kAttentionOut) {
        // The ring can hold more than a whole step of a tiny model, so the producer must not read the KV
        // cache before the previous step has written it.
        ring.wait_until([&] { return shared.cached_steps >= step; });
        __threadfence_block();
        const int position = plan.position + step * Tokens;
        stream_cache(ring, pages, plan, table.entry(), position, position + Tokens - 1, kLayerBytesInFlight);
      }
      if (Tokens == 1 && stage == kUp && reads_route(plan)) {
        ++layers;
        ring.wait_until([&] { return shared.routed_layers >= layers; });
        __threadfence_block();
      }
      stream_product(ring, plan, table.entry(), shared.route, stage,
                     stage == kHead ? kHeadBytesInFlight : kLayerBytesInFlight);
    }
    if (!kQuantized) stream_compact_head(ring, plan, kHeadBytesInFlight);
  }
  ring.settle();
  table.finish();
}

/// Runs the LM head, samples, and posts the step's tokens to the mailbox, leaving the last one in `token`. If
/// the launch must end, returns how many tokens this step produced. Otherwise returns 0.
template <typename T, int Tokens>
__device__ __forceinline__ int finish_step(Worker<Tokens>& worker, GridReducer<Tokens>& grid, int& token) {
  const DecodePlan& plan = worker.plan;
  const bool reports = blockIdx.x == 0 && threadIdx.x == 0 && plan.mailbox;
  const int interrupt = reports ? plan.mailbox[0] : 0;
  if (plan.hidden) keep_hidden(worker);
  uint64_t likeliest[Tokens];
  spread_own(worker, Head<T, Tokens>(worker).run(grid), likeliest);
  if (interrupt == kAbort) likeliest[0] = candidate(INFINITY, kAborted);
  const bool is_asked_to_pause = grid.max(likeliest, interrupt == kPause);
#pragma unroll 1
  for (int index = 0; index < Tokens; ++index) {
    uint64_t best = likeliest[0];
#pragma unroll
    for (int i = 1; i < Tokens; ++i) best = i == index ? likeliest[i] : best;
    // `warp_uniform` shows ptxas that the branches around a sync do not diverge. Without that proof it stops
    // using uniform registers in the whole kernel, which costs 6%. The symptom is BRA.DIV in the SASS.
    token = warp_uniform(token_of(best));
    if (token >= 0 && plan.sampling.truncates())
      token = warp_uniform(Draw(worker, grid, index).run(score_of(best)));
    if (threadIdx.x == 0 && token >= 0 && owns_token(plan, token) && !plan.shape.is_predictor)
      plan.seen[token] = 1;
    const int result = worker.taken() + index;
    const bool pauses = Tokens == 1 && token >= 0 && is_asked_to_pause;
    if (reports) plan.mailbox[1 + result] = pauses ? token | kPausedFlag : token;
    if (__any_sync(kAllLanes, pauses || token < 0 || token == plan.sampling.stop_tokens[worker.lane]))
      return index + 1;
    if (result + 1 == plan.steps * Tokens || (Tokens > 1 && token != worker.drafted(index + 1)))
      return index + 1;
  }
  return 0;
}

template <typename T, int Tokens>
__device__ __forceinline__ void run_steps(Worker<Tokens>& worker) {
  const DecodePlan& plan = worker.plan;
  GridReducer<Tokens> grid(worker);
  int token = plan.chosen_token ? max(*plan.chosen_token, 0) : plan.tokens[0];
  int last_results = 0;
  for (int step = 0;; ++step, worker.position += Tokens) {
    worker.delta_layer = 0;
    worker.tag = next_tag(worker.tag);
    sync_workers();  // attention is about to reuse the sampler's shared memory
    publish_inputs<T>(worker, Tokens == 1 ? token : worker.drafted(worker.own_token()));
    worker.clock.lap(kEmbedLap);

#pragma unroll 1
    for (int index = plan.first_product(); index < plan.end_product; ++index) {
      const Stage stage = stage_at(plan, index);
      worker.table.advance(plan);
      if (stage == kDeltaOut) run_delta(worker);
      if (stage == kAttentionOut) run_attention<T>(worker);
      if constexpr (Tokens == 1) {
        if (stage == kUp && reads_route(plan)) choose_experts(worker);
      }
      run_product<T>(worker, stage);
      if (plan.shape.norms_results && plan.products[stage].input != Input::kNormed)
        add_normed_result(worker, stage);
      if (stage == kDown) worker.tag = next_tag(worker.tag);
    }

    worker.table.advance(plan);
    Ring::fence_global_writes();
    sync_workers();
    if (threadIdx.x == 0) worker.shared().cached_steps = step + 1;
    last_results = finish_step<T>(worker, grid, token);
    worker.clock.lap(kSampleLap);
    if (last_results > 0) break;
  }
  worker.ring.close();
  worker.table.finish();
  if constexpr (Tokens > 1) settle_state(worker, last_results);
  worker.clock.report(plan.steps);
}

template <typename T, int Tokens>
__device__ __forceinline__ void decode_steps(const DecodePlan& plan) {
  const uint32_t base = shared_base();
  const Ring ring(base + plan.ring_offset, plan.slots);
  auto& shared = shared_at<DecodeShared<Tokens>>(base);
  ring.init(kWorkerWarps);
  if (threadIdx.x == 0) shared.cached_steps = 0, shared.routed_layers = 0;
  __syncthreads();
  const int warp = warp_index();
  if (warp < kWorkerWarps) {
#if NK_HOPPER
    claim_registers<216>();
#endif
    Worker<Tokens> worker{plan, ring, TableReader(plan, base), base, warp, lane_index(), plan.position};
    run_steps<T>(worker);
  } else {
#if NK_HOPPER
    release_registers<72>();
#endif
    stream_steps<Tokens>(RingWriter(ring), TableReader(plan, base), plan, shared);
  }
}

}  // namespace nk::megakernel
