// Plans a launch of the decode kernel from the model's shape and the GPU's limits.
#include "plan.h"

#include <algorithm>
#include <utility>

namespace nk::megakernel {
namespace {

/// Describes each stage's GEMV, and lays out the scratch buffer through which blocks exchange activations.
/// Each token of a step has its own copy of that layout.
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
  const int64_t journals = tokens > 1 ? int64_t{plan.delta_layers} * journal_words(plan.shape.delta) : 0;
  return (int64_t{tokens} * plan.token_words + journals) * sizeof(uint32_t);
}

// The 64 KiB of sm_75 have just enough room for layers 8,192 wide, such as those of Llama-3.2-1B.
static_assert(sizeof(DecodeShared<1>) + 8192 * 2 + 2 * kSlotStride <= 64 << 10);

/// Gives the ring whatever shared memory the input vectors leave. Returns false if that is too little.
bool plan_ring(DecodePlan& plan, const DeviceTraits& device, int tokens) {
  int widest = 0;
  for (const Product& product : plan.products) widest = std::max(widest, product.columns);
  // The padding puts the tokens' inputs in different banks.
  plan.input_bytes = ceil_div(widest, kPieceColumns) * kPieceColumns * 2 + (tokens > 1 ? 32 : 0);
  plan.ring_offset = (tokens > 1 ? sizeof(DecodeShared<kVerifyTokens>) : sizeof(DecodeShared<1>)) +
                     tokens * plan.input_bytes;
  plan.slots = (device.shared_bytes_per_block - plan.ring_offset) / kSlotStride;
  // Attention holds a tile of keys and one of values at once.
  return plan.slots >= 2;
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
  // The number of KV splits fixes the order of summation. Verification must match a one-token step bit for
  // bit, so it uses the same number.
  const int plain_teams = attention.query_heads / team_of_at_most(kMaxTeamQueries);
  plan.splits = std::clamp(plan.blocks.value / plain_teams, 1, kMaxSplits);
  const DeltaShape& delta = plan.shape.delta;
  if (delta.key_heads > 0) plan.value_heads_per_key_head = Divisor(delta.value_heads / delta.key_heads);
}

DecodePlan plan_for(const DecodeArguments& arguments) {
  DecodePlan plan{};
  static_cast<DecodeArguments&>(plan) = arguments;
  plan_exchanges(plan);
  return plan;
}

}  // namespace

DecodeSizes decode_sizes(const DeviceTraits& device, const ModelShape& shape) {
  DecodePlan plan = plan_for({.shape = shape});
  DecodeSizes sizes{.constants = (shape.attention.head_size / 2 + shape.hidden) * 4,
                    .scratch = scratch_bytes(plan, kVerifyTokens),
                    .can_decode = plan_ring(plan, device, 1),
                    .can_verify = plan_ring(plan, device, kVerifyTokens)};
  for (int index = plan.first_product(); index < plan.end_product(); ++index) {
    const Stage stage = plan.stage(index);
    sizes.weights += plan.products[stage].bytes();
    sizes.constants += plan.products[stage].constants * 4;
    if (stage == kDeltaOut) sizes.state += shape.delta.state_floats() * 4;
    if (stage == kAttentionOut) sizes.cache += 2 * half_cache_bytes(shape.attention);
  }
  return sizes;
}

void decode(Target target, const DecodeArguments& arguments) {
  const DeviceTraits& device = target.gpu.traits;
  const int tokens = arguments.verifies ? kVerifyTokens : 1;
  DecodePlan plan = plan_for(arguments);
  plan_ring(plan, device, tokens);
  plan.blocks = Divisor(std::min(device.multiprocessors, kMaxBlocks));
  plan_heads(plan, tokens);
  target.gpu.zero(plan.scratch, scratch_bytes(plan, tokens));
  const LaunchShape shape{.blocks = {plan.blocks.value},
                          .threads = decode_threads(device.architecture),
                          .shared_bytes = plan.ring_offset + plan.slots * kSlotStride,
                          .cooperative = true};
  target.gpu.launch(kernels::decode, {target.element, {tokens}}, shape, plan);
}

}  // namespace nk::megakernel
