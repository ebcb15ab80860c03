// Launches the kernels that a plan calls for.
#include <climits>

#include "params.h"

namespace nk::attention {
namespace {

Element element_of(const Problem& p) { return p.bfloat16 ? Element::kBFloat16 : Element::kFloat16; }

// For packed sequences the batch axis has a stride of one row. A TMA box can then start at any sequence, and
// the rows before that sequence are out of bounds and read as zeros.

TensorMap describe_queries(Gpu& gpu, const Params& p) {
  const int packed_heads = p.packed_heads.value;
  return gpu.tensor_map(p.q.data,
                        {{p.head_size, 1, kPanelColumns},
                         {p.heads, p.q.head_stride, packed_heads},
                         {p.q_rows, p.q.row_stride, kWgmmaRows / packed_heads},
                         {p.q_offsets ? p.q_rows : p.batch, p.q.batch_stride}},
                        true);
}

/// As `describe_keys`, for pages. The row axis is one box long, so a box can also lose its last keys, by
/// starting at a later row and an earlier origin. For that, the origin axis starts `lead` rows before the
/// page.
TensorMap describe_pages(Gpu& gpu, const Params& p, const Operand& operand, int lead) {
  return gpu.tensor_map(operand.data - lead * operand.row_stride,
                        {{p.head_size, 1, kPanelColumns},
                         {p.kv_heads, operand.head_stride},
                         {p.box_keys, operand.row_stride, p.box_keys},
                         {p.pages.page_size + lead, operand.row_stride},
                         {p.pages.page_count, operand.batch_stride}},
                        true);
}

/// The tensor map of K or V. It has two row axes: an origin, and a row relative to that origin. Each step
/// sets the origin to its first valid key, so earlier keys have negative rows and TMA fills them with zeros.
/// Masking alone would not be enough, because such a row of V may hold NaN, and 0 times NaN is NaN.
TensorMap describe_keys(Gpu& gpu, const Params& p, const Operand& operand) {
  return gpu.tensor_map(operand.data,
                        {{p.head_size, 1, kPanelColumns},
                         {p.kv_heads, operand.head_stride},
                         {p.kv_rows, operand.row_stride, p.step_keys.value},
                         {p.kv_rows, operand.row_stride},
                         {p.kv_offsets ? p.kv_rows : p.batch, operand.batch_stride}},
                        true);
}

void launch_hopper(Gpu& gpu, const Params& p) {
  const int size = padded_head_size(p.head_size), groups = p.tile_rows.value / kWgmmaRows;
  const int max_groups = hopper_max_groups(size, groups);
  const auto describe = [&](const Operand& operand, int lead) {
    return p.pages.data ? describe_pages(gpu, p, operand, lead) : describe_keys(gpu, p, operand);
  };
  const HopperParams parameters{
      p, describe_queries(gpu, p), {describe(p.k, 0), describe(p.v, p.box_keys)}, groups};
  if (p.tile_counter) gpu.launch(kernels::reset_tile_counter, {}, {{1}, 1}, p.tile_counter);
  const LaunchShape shape{{std::min(p.tile_count, gpu.traits.multiprocessors)},
                          (groups + 1) * kWarpgroupSize,
                          hopper_shared_bytes(size, max_groups)};
  gpu.launch(kernels::hopper_attention, {element_of(p), {size, max_groups}}, shape, parameters);
}

template <typename Parameters>
void launch_portable(Gpu& gpu, const Params& p, const Kernel<Parameters>& kernel,
                     const Parameters& parameters) {
  const int size = padded_head_size(p.head_size);
  const int shared_bytes = (p.tile_rows.value + 2 * p.step_keys.value) * size * 2;
  gpu.launch(kernel, {element_of(p), {size}}, {{p.tile_count}, kPortableThreads, shared_bytes}, parameters);
}

void launch_biased(Gpu& gpu, const Params& p, const ScoreTerms& terms) {
  BiasedParams biased{p, terms, p.soft_cap > 0 ? p.cap_input_scale : p.scale, p.soft_cap};
  biased.params.soft_cap = 0;
  biased.params.exponent_scale = kLog2E;
  biased.params.inverse_exponent_scale = kLn2;
  launch_portable(gpu, p, kernels::biased_attention, biased);
}

void launch_decode(Gpu& gpu, const Params& p) {
  const DeviceTraits& device = gpu.traits;
  const DecodeShape decode = decode_shape(device.architecture, padded_head_size(p.head_size));
  LaunchShape shape{{p.tile_count}, decode.warps * kWarpSize, decode.shared_bytes()};
  // Under PDL, blocks that start early go wherever there is room. So a single wave is padded to exactly one
  // block on each multiprocessor: else some would get two, and the merge kernel would crowd onto the idle
  // ones.
  if (device.architecture.is_hopper() && p.tile_count <= device.multiprocessors) {
    shape.blocks = {device.multiprocessors};
    shape.shared_bytes = std::max(shape.shared_bytes, device.shared_bytes_per_multiprocessor / 2);
  }
  gpu.launch(kernels::decode_attention, {element_of(p), {decode.size}}, shape, p);
}

void launch_ragged(Gpu& gpu, const Problem& problem, int most_rows) {
  const DeviceTraits& device = gpu.traits;
  const DecodeShape decode =
      decode_shape(device.architecture, padded_head_size(problem.head_size), problem.int8_rows);
  // On an H200, exactly one block on each multiprocessor is up to 14% faster than two. An 8-bit cache
  // keeps two, for the work of expanding its rows.
  const bool is_alone = device.architecture.is_hopper() && !problem.int8_rows;
  const int blocks = device.multiprocessors * (is_alone ? 1 : resident_decode_blocks(device, decode));
  const int shared_bytes =
      std::max(decode.warps * decode.ring_bytes(), is_alone ? device.shared_bytes_per_multiprocessor / 2 : 0);
  const int workers = blocks * decode.warps, parts = 2 * workers;
  const auto scratch = gpu.scratch(parts * (sizeof(RaggedPart) + sizeof(float) * kDecodeRows * decode.size));
  RaggedParams p{.params = make_params(device, problem, plan_ragged(problem), nullptr),
                 .most_rows = most_rows,
                 .workers = Divisor(workers),
                 .parts = static_cast<RaggedPart*>(scratch.get())};
  p.part_outputs = reinterpret_cast<float*>(p.parts + parts);
  // The causal mask hides the rows past a sequence's end. It hides nothing else from a lone query.
  p.params.window_right = 0;
  gpu.launch(kernels::ragged_attention, {element_of(problem), {decode.size, problem.int8_rows ? 8 : 16}},
             {{blocks}, decode.warps * kWarpSize, shared_bytes}, p);
  gpu.launch(kernels::merge_ragged_parts, {},
             {{parts * kWarpSize / kMergeThreads, decode.size / kPanelColumns}, kMergeThreads}, p);
}

void launch_merge(Gpu& gpu, const Params& p) {
  int lane_bits = 0;
  while ((kSplitsPerLane << lane_bits) < p.splits.value) ++lane_bits;
  const int quads = p.head_size / 4;
  gpu.launch(kernels::merge_splits, {},
             {{ceil_div(p.output_rows * quads << lane_bits, kMergeThreads)}, kMergeThreads},
             {p, lane_bits, Divisor(quads), Divisor(p.heads), Divisor(p.q_rows)});
}

}  // namespace

void run(Gpu& gpu, const Problem& problem, const ScoreTerms& terms, const Plan& plan, void* scratch) {
  if (problem.q_offsets && (problem.clears_out || problem.clears_log_sum_exp)) {
    const int blocks = std::min(problem.q_rows, gpu.traits.multiprocessors);
    gpu.launch(kernels::clear_unused_rows, {}, {{blocks}, kMergeThreads}, problem);
  }
  if (plan.path == Path::kRagged) return launch_ragged(gpu, problem, INT_MAX);
  if (plan.ragged_rows > 0) launch_ragged(gpu, problem, plan.ragged_rows);
  const Params p = make_params(gpu.traits, problem, plan, scratch);
  if (plan.path == Path::kHopper) launch_hopper(gpu, p);
  if (plan.path == Path::kPortable)
    launch_portable(gpu, p, p.int8_rows ? kernels::portable_int8_attention : kernels::portable_attention, p);
  if (plan.path == Path::kBiased) launch_biased(gpu, p, terms);
  if (plan.path == Path::kDecode) launch_decode(gpu, p);
  if (plan.splits > 1) launch_merge(gpu, p);
}

}  // namespace nk::attention
