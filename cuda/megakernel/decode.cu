// The decode kernel: many tokens of a whole model in one launch, with one block on each multiprocessor.
//
// Reading the weights is nearly all of the work, and which weights a block needs never depends on the data.
// So a writer warp streams them into a ring in shared memory, running ahead across stages, layers and tokens,
// while eight worker warps wait for each other's results (exchange.cuh) and then multiply what is already on
// chip. The ring of an H100 holds 8 us of the stream, and memory stays busy through any shorter wait.
//
// A second instantiation verifies a draft, four tokens to a step. It ends at the first wrong guess, so the
// writer still knows every position in advance. Each token's arithmetic is that of a plain step, in the same
// order, and this file is compiled with -fmad=false so that the compiler cannot fuse it in different ways.
#include <algorithm>
#include <utility>

#include "decode_attention.cuh"
#include "decode_delta.cuh"
#include "decode_draw.cuh"
#include "decode_head.cuh"
#include "decode_product.cuh"
#include "decode_residual.cuh"

namespace nk::megakernel {
namespace {

static_assert(kMaxStopTokens == kWarpSize);

constexpr int kThreads = kWorkers + kWriterWarps * kWarpSize;

// How much each block asks of memory at once. Workers' polls queue behind it, so more is slower wherever they
// hand over: on an H100 a step of Qwen3.5-0.8B is a tenth slower with three pieces under way than with two.
constexpr int kLayerBytesInFlight = 32 << 10;
constexpr int kHeadBytesInFlight = 64 << 10;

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
        // The ring can hold more than a whole step of a tiny model.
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

/// Runs the head, and reports a step's results, leaving the last in `token`. Returns how many there are if
/// they end the launch, and otherwise 0.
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
    // Unless ptxas can see that a warp takes every branch around a sync together, it gives up the uniform
    // registers in the whole kernel, which costs 6%. The SASS then has BRA.DIV in it.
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
    sync_workers();  // the sampler's shared memory is attention's from here on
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
__global__ __launch_bounds__(kThreads, 1) void decode_kernel(const __grid_constant__ DecodePlan plan) {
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

/// Fills in the products and places everything that blocks exchange. Each token of a step has its own copy.
void plan_exchanges(DecodePlan& plan) {
  const ModelShape& shape = plan.shape;
  const AttentionShape& attention = shape.attention;
  const DeltaShape& delta = shape.delta;
  int words = 0;
  const auto place = [&](int count) { return std::exchange(words, words + ceil_div(count, 64) * 64); };
  const int hidden = shape.hidden, before_mixer = place(hidden), before_mlp = place(hidden),
            activated = place(shape.mlp);
  const auto set = [&](Stage stage, int rows, int columns, int source, int target, int residual,
                       int constants) {
    plan.products[stage] = {ceil_div(rows, kGroupRows), columns, source, target, residual, constants};
  };
  set(kDeltaIn, delta.rows(), hidden, before_mixer, place(delta.rows()), -1,
      hidden + 4 * (delta.channels() + delta.value_heads));
  set(kDeltaOut, hidden, delta.width(), place(delta.width()), before_mlp, before_mixer, kDeltaHeadSize);
  set(kAttentionIn, attention.rows(), hidden, before_mixer, place(attention.rows()), -1, hidden);
  set(kAttentionOut, hidden, attention.width(), place(attention.width()), before_mlp, before_mixer,
      2 * attention.head_size);
  set(kUp, 2 * shape.mlp, hidden, before_mlp, activated, -1, hidden);
  set(kDown, hidden, shape.mlp, activated, before_mixer, before_mlp, 0);
  const int joined = place(hidden);
  set(kJoinToken, hidden, hidden, place(hidden), joined, -1, hidden);
  set(kJoinHidden, hidden, hidden, place(hidden), before_mixer, joined, hidden);
  set(kHead, shape.vocabulary - plan.screened_rows, hidden, before_mixer, -1, -1, 0);
  set(kScreen, plan.screened_rows / 2, hidden, before_mixer, -1, -1, 0);
  plan.partial_outputs = place(attention.width() * kMaxSplits);
  plan.partial_sums = place(attention.query_heads * kMaxSplits * 2);
  plan.entries = place(kEntryWords);
  plan.histograms = place(2 * kBins * 2);
  plan.token_words = words;
  plan.delta_layers = std::count(shape.is_delta, shape.is_delta + shape.layers, true);
}

int64_t scratch_bytes(const DecodePlan& plan, int tokens) {
  const int64_t journals = tokens > 1 ? int64_t{plan.delta_layers} * Journal::words(plan.shape.delta) : 0;
  return (int64_t{tokens} * plan.token_words + journals) * sizeof(uint32_t);
}

// The 64 KiB of sm_75 have just enough room for layers 8,192 wide, such as those of Llama-3.2-1B.
static_assert(sizeof(DecodeShared<1>) + 8192 * 2 + 2 * kSlotStride <= 64 << 10);

template <int Tokens>
cudaError_t plan_ring(DecodePlan& plan, const DeviceTraits& device) {
  int widest = 0;
  for (const Product& product : plan.products) widest = std::max(widest, product.columns);
  // The padding puts the tokens' inputs in different banks.
  plan.input_bytes = ceil_div(widest, kPieceColumns) * kPieceColumns * 2 + (Tokens > 1 ? 32 : 0);
  plan.ring_offset = sizeof(DecodeShared<Tokens>) + Tokens * plan.input_bytes;
  plan.slots = (device.shared_bytes_per_block - plan.ring_offset) / kSlotStride;
  // Attention holds a tile of keys and one of values at once.
  return plan.slots < 2 ? cudaErrorLaunchOutOfResources : cudaSuccess;
}

void plan_heads(DecodePlan& plan, int tokens) {
  const AttentionShape& attention = plan.shape.attention;
  const int group = attention.query_heads / attention.kv_heads;
  const auto team_of_at_most = [&](int heads) {
    while (group % heads != 0) --heads;
    return heads;
  };
  plan.team_heads = team_of_at_most(kMaxTeamQueries / tokens);
  plan.teams = Divisor(attention.query_heads / plan.team_heads);
  plan.team_count_per_kv_head = Divisor(group / plan.team_heads);
  // The splits set the order of the sums, so they are always those of a plain step.
  const int plain_teams = attention.query_heads / team_of_at_most(kMaxTeamQueries);
  plan.splits = std::clamp(plan.blocks.value / plain_teams, 1, kMaxSplits);
  const DeltaShape& delta = plan.shape.delta;
  if (delta.key_heads > 0) plan.value_heads_per_key_head = Divisor(delta.value_heads / delta.key_heads);
}

/// The last answer is kept, since a draft makes a launch of every few tokens.
template <auto Kernel>
cudaError_t count_resident_blocks(const DeviceTraits& device, int shared_bytes, int* blocks) {
  thread_local std::pair<int, int> question{-1, 0};
  thread_local int resident = 0;
  if (question != std::pair{device.ordinal, shared_bytes}) {
    cudaError_t error = cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             device.shared_bytes_per_block);
    if (!error)
      error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, Kernel, kThreads, shared_bytes);
    if (error) return error;
    question = {device.ordinal, shared_bytes};
  }
  *blocks = resident * device.multiprocessors;
  return resident > 0 ? cudaSuccess : cudaErrorLaunchOutOfResources;
}

template <typename T, int Tokens>
cudaError_t launch_decode(const DeviceTraits& device, DecodePlan plan, cudaStream_t stream) {
  plan_exchanges(plan);
  if (const cudaError_t error = plan_ring<Tokens>(plan, device)) return error;
  const int shared_bytes = plan.ring_offset + plan.slots * kSlotStride;

  const auto kernel = decode_kernel<T, Tokens>;
  int blocks = 0;
  cudaError_t error = count_resident_blocks<decode_kernel<T, Tokens>>(device, shared_bytes, &blocks);
  if (!error) error = cudaMemsetAsync(plan.scratch, 0, scratch_bytes(plan, Tokens), stream);
  if (error) return error;
  plan.blocks = Divisor(std::min(blocks, kMaxBlocks));
  plan_heads(plan, Tokens);
  // A cooperative launch starts only when all blocks fit at once, so waiting for another block is safe.
  void* arguments[] = {&plan};
  return cudaLaunchCooperativeKernel(kernel, plan.blocks.value, kThreads, arguments, shared_bytes, stream);
}

}  // namespace

bool has_bfloat16() { return NK_SM >= 80; }

cudaError_t decode_sizes(const ModelShape& shape, DecodeSizes* sizes) {
  DecodePlan plan{{shape}};
  plan_exchanges(plan);
  *sizes = {.constants = (shape.attention.head_size / 2 + shape.hidden) * 4,
            .scratch = scratch_bytes(plan, kVerifyTokens)};
  for (int index = plan.first_product(); index < plan.end_product(); ++index) {
    const Stage stage = plan.stage(index);
    sizes->weights += plan.products[stage].bytes();
    sizes->constants += plan.products[stage].constants * 4;
    if (stage == kDeltaOut) sizes->state += shape.delta.state_floats() * 4;
    if (stage == kAttentionOut) sizes->cache += 2 * half_cache_bytes(shape.attention);
  }
  DeviceTraits device;
  if (const cudaError_t error = current_device_traits(&device)) return error;
  sizes->can_verify = plan_ring<kVerifyTokens>(plan, device) == cudaSuccess;
  return plan_ring<1>(plan, device);
}

cudaError_t decode(Target target, const DecodeArguments& arguments) {
  return dispatch(target, [&]<typename T>(T, const DeviceTraits& device) {
    const auto launch = arguments.verifies ? launch_decode<T, kVerifyTokens> : launch_decode<T, 1>;
    return launch(device, DecodePlan{arguments}, target.stream);
  });
}

}  // namespace nk::megakernel
