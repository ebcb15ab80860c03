// Chooses the tiling of a quantised product, and launches it.
#include "product.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace nk::quantized {
namespace {

using namespace formats;

/// How many bytes of weights the first wave of blocks asks L2 for, while the kernel before it may still run.
constexpr int kPrefetchBytes = 8 << 20;

struct Shape {
  int rows, warps, splits;
  /// How many blocks are to share a multiprocessor.
  int sharing;
};

/// How many blocks have the registers to share a multiprocessor. The largest block takes all of them.
int most_sharing(Architecture architecture, const Shape& shape) {
  return product_threads(architecture, kMaxRows, kMaxWarps) /
         product_threads(architecture, shape.rows, shape.warps);
}

class Planner {
 public:
  Planner(const DeviceTraits& traits, const matmul::Problem& problem, const TileLayout& layout,
          const Grouping& grouping)
      : traits_(traits), problem_(problem), layout_(layout), grouping_(grouping) {}

  Shape fastest() const {
    Shape best{};
    double least = std::numeric_limits<double>::infinity();
    for (int rows = 16; rows <= (grouping_.runs ? grouping_.run_rows : kMaxRows); rows *= 2) {
      for (int warps : {4, 8, 16}) {
        for (int splits = 1; splits <= std::min(matmul::kMaxCluster, depth_tiles()); ++splits) {
          for (int sharing : {1, 2, 4}) {
            const Shape shape{rows, warps, splits, sharing};
            if (stages(shape) < 2 || sharing > most_sharing(traits_.architecture, shape)) break;
            if (const double time = cycles(shape); time < least) best = shape, least = time;
          }
        }
      }
    }
    return best;
  }

  matmul::TileOrder tiles(const Shape& shape) const {
    const int columns = shape.warps * (problem_.output.gated ? kBandRows : kWarpRows);
    const int rows = grouping_.runs ? grouping_.run_count * grouping_.run_rows : problem_.output.rows;
    const unsigned down = ceil_div(rows, shape.rows);
    const unsigned across = ceil_div(problem_.output.columns, columns);
    return {shape.rows, columns, down, across, grouping_.runs ? 1 : std::min(down, 8u), 1, down * across};
  }

  /// 0 if the sums would not fit.
  int stages(const Shape& shape) const {
    // The driver keeps 1,024 bytes for each block.
    const int room = std::min(traits_.shared_bytes_per_block,
                              traits_.shared_bytes_per_multiprocessor / shape.sharing - 1024) -
                     matmul::kBarrierBytes;
    if (matmul::sums_bytes(shape.rows, shape.warps * kWarpRows) > room) return 0;
    const int most = traits_.architecture.is_hopper() ? 8 : 4;
    return std::min(most, room / StageLayout(shape.rows, shape.warps, layout_).bytes);
  }

  int depth_tiles() const { return ceil_div(problem_.depth, kTileColumns); }

 private:
  /// An estimate in clock cycles, without the time that device memory needs for any tiling. It was fitted to
  /// an H200's timings of Llama-3.1-8B's matrices, with 8 to 520 rows. On other GPUs only the ranking is
  /// meant to hold.
  double cycles(const Shape& shape) const {
    // For one tile of the depth: a warpgroup's unpacking, its product with each row, a wait that nothing
    // hides, and the least that a block takes.
    constexpr double kUnpacking = 610, kEachRow = 5.6, kStall = 750, kLeast = 2150, kBytesEachCycle = 55;
    constexpr double kStart = 4300, kSplitting = 1300, kFinishEachSum = 0.41;
    // Clusters of over two blocks leave multiprocessors unused.
    const bool leaves_gaps = traits_.architecture.is_hopper() && shape.splits > 2;
    const double usable = traits_.multiprocessors * (!leaves_gaps ? 1 : shape.sharing > 1 ? 0.865 : 0.8);
    const int each = int(std::ceil(double(tiles(shape).count) * shape.splits / usable));
    const int together = std::min(each, shape.sharing);

    const double computing =
        together * shape.warps / 4. * std::hypot(kUnpacking, kEachRow * shape.rows) + kStall;
    const double bytes = together * 2. * (shape.warps * layout_.tile_bytes + shape.rows * kTileColumns);
    const double tile = std::max({computing, bytes / kBytesEachCycle, kLeast});
    const double ends = kStart + (shape.splits > 1) * kSplitting +
                        together * shape.rows * shape.warps * kWarpRows * kFinishEachSum;
    return ceil_div(each, together) * ends +
           double(each) / together * tile * ceil_div(depth_tiles(), shape.splits);
  }

  const DeviceTraits& traits_;
  const matmul::Problem& problem_;
  const TileLayout& layout_;
  const Grouping& grouping_;
};

BandSource source_of(Gpu& gpu, const ProductParams& p, const void* bands) {
  BandSource source{.bands = static_cast<const uint8_t*>(bands)};
  if (!gpu.traits.architecture.is_hopper()) return source;
  const auto boxes_of = [&](int bytes) {
    return gpu.tensor_map(bands, {{p.band_pitch / 2, 1, bytes / 2}, {p.bands, p.band_pitch / 2, p.warps}},
                          false);
  };
  if (p.layout.codes == Codes::kPlain) {
    source.chunks = source.headers = gpu.tensor_map(
        bands, {{p.depth, 1, kPanelColumns}, {int64_t{p.bands} * kBandRows, p.depth, p.warps * kBandRows}},
        true);
  } else {
    source.headers = boxes_of(p.layout.header_bytes);
    source.chunks = boxes_of(chunk_bytes(p.layout.codes));
  }
  return source;
}

}  // namespace

void multiply(Gpu& gpu, const matmul::Problem& problem, const Packing& packing, const matmul::Tiling& request,
              const Grouping& grouping) {
  const bool is_hopper = gpu.traits.architecture.is_hopper();
  const TileLayout layout(packing, problem.depth);
  const Planner planner(gpu.traits, problem, layout, grouping);
  Shape shape{request.rows, request.columns / kWarpRows, std::min(request.splits, planner.depth_tiles()), 1};
  if (shape.rows > 0 && !request.exclusive) shape.sharing = most_sharing(gpu.traits.architecture, shape);
  if (shape.rows == 0 || planner.stages(shape) < 2) shape = planner.fastest();

  ProductParams p{.layout = layout,
                  .stage = {shape.rows, shape.warps, layout},
                  .output = problem.output,
                  .tiles = planner.tiles(shape),
                  .grouping = grouping,
                  .x_pitch = std::max<int64_t>(problem.x.row, problem.depth),
                  .band_pitch = layout.codes == Codes::kPlain ? int64_t{2} * kBandRows * problem.depth
                                                              : layout.band_bytes,
                  .depth = problem.depth,
                  .bands = ceil_div(problem.output.columns, kBandRows) * grouping.experts,
                  .warps = shape.warps,
                  .splits = shape.splits,
                  .stages = planner.stages(shape),
                  .has_constant_weights = problem.has_constant_weights};
  p.output.aligned = matmul::is_output_aligned(problem);
  p.sources[1] = source_of(gpu, p, problem.weight.data);
  p.sources[0] = p.output.gated ? source_of(gpu, p, problem.gate.data) : p.sources[1];
  const int64_t blocks = int64_t{p.tiles.count} * p.splits;
  const int64_t first_wave = std::min<int64_t>(blocks, gpu.traits.multiprocessors * shape.sharing);
  p.prefetch_bytes = int(kPrefetchBytes / (first_wave * 2 * p.warps)) / 16 * 16;

  const int sums_bytes = matmul::sums_bytes(shape.rows, shape.warps * kWarpRows);
  const bool merges = !is_hopper && p.splits > 1;
  const std::shared_ptr<void> partial_sums = merges ? gpu.scratch(blocks * sums_bytes) : nullptr;
  p.partial_sums = static_cast<float*>(partial_sums.get());
  const LaunchShape launch{
      .blocks = {blocks},
      .threads = product_threads(gpu.traits.architecture, shape.rows, p.warps),
      .shared_bytes = matmul::kBarrierBytes + std::max(p.stages * p.stage.bytes, sums_bytes),
      .cluster = is_hopper ? p.splits : 1};
  // Leading dimensions that do not merge into rows are rare, and get a launch for each index.
  for (int64_t i = 0; i < problem.batch_count(); ++i) {
    p.batch = {int(i % problem.batches.inner), int(i / problem.batches.inner)};
    p.x = problem.x.at<uint16_t>(p.batch, 0, 0);
    if (is_hopper)
      p.x_map =
          gpu.tensor_map(p.x, {{p.depth, 1, kPanelColumns}, {p.output.rows, p.x_pitch, shape.rows}}, true);
    gpu.launch(kernels::quantized_product, {problem.element, {shape.rows}}, launch, p);
    if (merges) gpu.launch(kernels::quantized_merge, {problem.element}, {{blocks}, kMergeThreads}, p);
  }
}

}  // namespace nk::quantized
