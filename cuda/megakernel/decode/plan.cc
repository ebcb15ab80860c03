// Plans a launch of the decode kernel from the model's shape and the GPU's limits.
#include "plan.h"

#include <algorithm>
#include <climits>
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
  const auto set = [&](Stage stage, std::initializer_list<int> matrix_rows, int columns, Input input,
                       int source) -> Product& {
    int groups = 0, *first_row = plan.first_rows[stage];
    std::fill_n(first_row, kStageMatrices + 1, INT_MAX);
    for (const int rows : matrix_rows) {
      *first_row++ = groups * kGroupRows;
      groups += ceil_div(rows, kGroupRows);
    }
    return plan.products[stage] = {groups, columns, source, -1, -1, input};
  };
  const auto give_own_target = [&](Product& product) { product.target = place(product.groups * kGroupRows); };
  const auto add_to = [&](Product& product, int residual, int target) {
    product.residual = residual;
    product.target = target;
  };
  // With a norm on a block's result, `add_normed_result` makes the sum once the GEMV has finished.
  const auto end_block = [&](Product& product, int residual, int target) {
    shape.norms_results ? give_own_target(product) : add_to(product, residual, target);
  };
  using enum Input;
  give_own_target(set(kDeltaIn, {delta.channels(), delta.width(), delta.value_heads, delta.value_heads},
                      hidden, kNormed, before_mixer));
  end_block(set(kDeltaOut, {hidden}, delta.width(), kGatedHeads, place(delta.width())), before_mixer,
            before_mlp);
  give_own_target(set(kAttentionIn, {attention.key_row(), attention.kv_width(), attention.kv_width()}, hidden,
                      kNormed, before_mixer));
  end_block(set(kAttentionOut, {hidden}, attention.width(), kPlain, place(attention.width())), before_mixer,
            before_mlp);
  give_own_target(
      set(kRouter, {shape.mixture.experts, shape.mixture.has_shared}, hidden, kNormed, before_mlp));
  set(kUp, {shape.mlp, shape.mlp}, hidden, kNormed, before_mlp).target = activated;
  end_block(set(kDown, {hidden}, shape.mlp, kPlain, activated), before_mlp, before_mixer);
  give_own_target(set(kJoinToken, {hidden}, hidden, kNormed, place(hidden)));
  add_to(set(kJoinHidden, {hidden}, hidden, kNormed, place(hidden)), plan.products[kJoinToken].target,
         before_mixer);
  set(kHead, {shape.vocabulary - plan.screened_rows}, hidden, kNormed, before_mixer);
  set(kScreen, {plan.screened_rows / 2}, hidden, kNormed, before_mixer);
  plan.partial_outputs = place(attention.width() * kMaxSplits);
  plan.partial_sums = place(attention.query_heads * kMaxSplits * 2);
  plan.entries = place(kEntryWords);
  plan.histograms = place(2 * kBins * 2);
  plan.token_words = words;
  plan.end_product = shape.layer_stages() * shape.layers;
  if (shape.mixture.experts > 0) plan.expert_width = Divisor(shape.mixture.width);
}

int64_t scratch_bytes_of(const DecodePlan& plan, int tokens) {
  const ModelShape& shape = plan.shape;
  const int64_t journals = tokens > 1 ? std::count(shape.is_delta, shape.is_delta + shape.layers, true) : 0;
  return (int64_t{tokens} * plan.token_words + journals * journal_words(shape.delta)) * sizeof(uint32_t);
}

/// The chunks of a GEMV's input fix its order of summation, so they are the same for every number of tokens.
/// Those of a verification step should take at most a third of shared memory. An input that goes through a
/// norm must be one chunk, and so must the activations of a mixture's experts.
int chunk_columns(const DecodePlan& plan, const DeviceTraits& device) {
  constexpr int kUnit = 4 * kPieceColumns;  // what a block receives in one trip to L2
  const int affordable = device.shared_bytes_per_block / 3 / (2 * kVerifyTokens);
  int columns = 0;
  for (const Product& product : plan.products) columns = std::max(columns, product.columns);
  if (columns > std::max(affordable, kUnit))
    columns = std::max({plan.shape.hidden, kUnit, affordable / kUnit * kUnit});
  if (plan.shape.mixture.experts > 0) columns = std::max(columns, plan.shape.mlp);
  return ceil_div(columns, kPieceColumns) * kPieceColumns;
}

/// Gives the ring whatever shared memory the input vectors leave. Returns false if that is too little.
bool plan_ring(DecodePlan& plan, const DeviceTraits& device, int tokens) {
  plan.chunk_columns = chunk_columns(plan, device);
  // The padding puts the tokens' inputs in different banks.
  plan.input_bytes = plan.chunk_columns * 2 + (tokens > 1 ? 32 : 0);
  const int fixed_bytes = is_lean(device.architecture, tokens) ? sizeof(LeanShared<kVerifyTokens>)
                          : tokens > 1                         ? sizeof(RoomyShared<kVerifyTokens>)
                                                               : sizeof(RoomyShared<1>);
  plan.table_offset = fixed_bytes + tokens * plan.input_bytes;
  plan.ring_offset =
      plan.table_offset + kDecodeThreads / kWarpSize * entry_buffers(device.architecture) * kEntryBytes;
  plan.slots = (device.shared_bytes_per_block - plan.ring_offset) / slot_stride(plan.shape.is_quantized);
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
  plan.head_size = Divisor(attention.head_size);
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

int64_t scratch_bytes(const DeviceTraits& device, const ModelShape& shape, int tokens) {
  DecodePlan plan = plan_for({.shape = shape});
  // The tokens of a draft would choose different experts, so verifying them together would save little.
  if (tokens > 1 && shape.mixture.experts > 0) return -1;
  return plan_ring(plan, device, tokens) ? scratch_bytes_of(plan, tokens) : -1;
}

void decode(Gpu& gpu, const DecodeArguments& arguments) {
  const DeviceTraits& device = gpu.traits;
  const int tokens = arguments.verifies ? kVerifyTokens : 1;
  const bool is_quantized = arguments.shape.is_quantized;
  DecodePlan plan = plan_for(arguments);
  plan_ring(plan, device, tokens);
  plan.blocks = Divisor(std::min(device.multiprocessors, kMaxBlocks));
  plan_heads(plan, tokens);
  plan.last_position = plan.position + plan.steps * tokens - 1;
  gpu.zero(plan.scratch, scratch_bytes_of(plan, tokens));
  const LaunchShape shape{.blocks = {plan.blocks.value},
                          .threads = kDecodeThreads,
                          .shared_bytes = plan.ring_offset + plan.slots * slot_stride(is_quantized),
                          .cooperative = true};
  gpu.launch(is_quantized ? kernels::decode_quantized : kernels::decode, {plan.shape.element, {tokens}},
             shape, plan);
}

}  // namespace nk::megakernel
