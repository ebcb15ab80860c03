// The decode megakernel: one persistent launch runs the whole model for many tokens, with one block on each
// multiprocessor.
//
// Reading the weights is nearly all of the work, and which weights a block needs never depends on the data.
// So a producer ("writer") warp streams them into a ring buffer in shared memory, running ahead across
// stages, layers and tokens. Eight consumer ("worker") warps wait for their input from the other blocks
// (exchange.cuh), and then multiply weights that are already on chip. The ring of an H100 holds 8 us of the
// stream, and memory stays busy through any shorter wait.
//
// A second instantiation verifies a draft for speculative decoding, four tokens to a step. The launch ends at
// the first rejected draft token, so the producer still knows every position in advance. Each token's
// arithmetic is that of a one-token step, in the same order, and this file is compiled with -fmad=false so
// that the compiler cannot fuse multiply-adds differently in the two.
#include "attention.cuh"
#include "delta.cuh"
#include "draw.cuh"
#include "head.cuh"
#include "product.cuh"
#include "residual.cuh"

namespace nk::megakernel {
namespace {

static_assert(kMaxStopTokens == kWarpSize);

// How many bytes of loads each block keeps in flight. The workers' polling loads queue behind them, so a
// deeper prefetch slows every exchange between blocks: on an H100 a step of Qwen3.5-0.8B is a tenth slower
// with three pieces in flight than with two.
constexpr int kLayerBytesInFlight = 32 << 10;
constexpr int kHeadBytesInFlight = 64 << 10;

/// The producer's loop: pushes the weights and KV cache tiles of every step, in the order of their use.
template <int Tokens>
__device__ __forceinline__ void stream_steps(RingWriter ring, const DecodePlan& plan,
                                             const DecodeShared<Tokens>& shared) {
  for (int step = 0; step < plan.steps && !ring.closed(); ++step) {
    const char* weights = plan.weights;
    const char* cache = plan.cache;
    for (int index = plan.first_product(); index < plan.end_product() + 2; ++index) {
      const Stage stage =
          index < plan.end_product() ? plan.stage(index) : Stage(kHead + index - plan.end_product());
      if (stage >= kHead) weights = stage == kHead ? plan.head : plan.compact_head;
      const int in_flight = stage >= kHead ? kHeadBytesInFlight : kLayerBytesInFlight;
      if (stage == kAttentionOut) {
        // The ring can hold more than a whole step of a tiny model, so the producer must not read the KV
        // cache before the previous step has written it.
        ring.wait_until([&] { return shared.cached_steps >= step; });
        __threadfence_block();
        stream_cache(ring, plan, cache, plan.position + (step + 1) * Tokens - 1, in_flight);
        cache += 2 * half_cache_bytes(plan.shape.attention);
      }
      stream_product(ring, plan, stage, weights, in_flight);
      weights += plan.products[stage].bytes();
    }
  }
  ring.settle();
}

/// Runs the LM head, samples, and posts the step's tokens to the mailbox, leaving the last one in `token`. If
/// the launch must end, returns how many tokens this step produced. Otherwise returns 0.
template <typename T, int Tokens>
__device__ __forceinline__ int finish_step(Worker<Tokens>& worker, GridReducer<Tokens>& grid, int& token) {
  const DecodePlan& plan = worker.plan;
  const bool reports = blockIdx.x == 0 && threadIdx.x == 0;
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
  int token = plan.tokens[0];
  int last_results = 0;
  for (int step = 0;; ++step, worker.position += Tokens) {
    worker.constants = plan.constants + plan.shape.attention.head_size / 2;
    worker.delta_layer = 0;
    worker.cache = plan.cache;
    worker.tag = next_tag(worker.tag);
    sync_workers();  // attention is about to reuse the sampler's shared memory
    publish_inputs<T>(worker, Tokens == 1 ? token : worker.drafted(worker.own_token()));
    worker.clock.lap(kEmbedLap);

#pragma unroll 1
    for (int index = plan.first_product(); index < plan.end_product(); ++index) {
      const Stage stage = plan.stage(index);
      if (stage == kDeltaOut) run_delta(worker);
      if (stage == kAttentionOut) run_attention<T>(worker);
      run_product<T>(worker, stage);
      worker.constants += plan.products[stage].constants;
      if (stage == kDown) worker.tag = next_tag(worker.tag);
    }

    Ring::fence_global_writes();
    sync_workers();
    if (threadIdx.x == 0) worker.shared().cached_steps = step + 1;
    last_results = finish_step<T>(worker, grid, token);
    worker.clock.lap(kSampleLap);
    if (last_results > 0) break;
  }
  worker.ring.close();
  if constexpr (Tokens > 1) settle_state(worker, last_results);
  worker.clock.report(plan.steps);
}

template <typename T, int Tokens>
__device__ __forceinline__ void decode_steps(const DecodePlan& plan) {
  const uint32_t base = shared_base();
  Worker<Tokens> worker{
      plan, Ring(base + plan.ring_offset, plan.slots), base, warp_index(), lane_index(), plan.position};
  worker.ring.init(kWorkerWarps);
  if (threadIdx.x == 0) worker.shared().cached_steps = 0;
  __syncthreads();
  if (worker.warp < kWorkerWarps) {
    run_steps<T>(worker);
  } else if (RingWriter::active()) {
    stream_steps(RingWriter(worker.ring), plan, worker.shared());
  }
}

}  // namespace

NK_16_BIT_KERNELS(decode, __launch_bounds__(decode_threads(kArchitecture), 1), decode_steps, 1)
NK_16_BIT_KERNELS(decode, __launch_bounds__(decode_threads(kArchitecture), 1), decode_steps, 4)
static_assert(kVerifyTokens == 4);

}  // namespace nk::megakernel
