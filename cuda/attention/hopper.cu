// Attention on wgmma and TMA, for sm_90a. One block stays on each multiprocessor and works through tiles.
//
// Three producer warps load Q, K and V into rings of shared buffers, each with a "full" and an "empty"
// barrier, and publish what the tiles and steps are. One to four consumer warpgroups take 64 rows each. A
// consumer starts step n + 1's product with K together with step n's product with V, and runs the softmax
// meanwhile, across tile boundaries too.
#include "params.cuh"

#if NK_HOPPER

#include <algorithm>

#include "hopper_consumer.cuh"
#include "hopper_producer.cuh"

namespace nk::attention {
namespace {

constexpr int kWarpsPerGroup = kWarpgroupSize / kWarpSize;

template <typename T, typename Shape>
__global__ void __launch_bounds__((Shape::kMaxGroups + 1) * kWarpgroupSize, 1)
    hopper_attention(const __grid_constant__ Params p, const __grid_constant__ TensorMaps maps, int groups) {
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<HopperShared<Shape>*>(shared_bytes);
  const int warp = warp_index();

  let_next_kernel_start();
  if (warp == 0 && elect_one()) {
    for (auto& ring : shared.q_ring) ring.init(kWarpgroupSize);
    for (auto& ring : shared.kv_ring) ring.init(kWarpsPerGroup * groups);
    for (Barrier& barrier : shared.tile_ready) barrier.init(1);
    shared.tile_walked.init(1);
    shared.queries_started.init(1);
    fence_barrier_init();
  } else if (warp == 1 && elect_one()) {
    prefetch_tensor_map(maps.q);
    for (const CUtensorMap& map : maps.kv) prefetch_tensor_map(map);
  }
  __syncthreads();

  if (warp < kWarpsPerGroup) {
    release_registers<Shape::kProducerRegisters>();
    if (warp < 2) load_steps(p, maps.kv[warp], shared, warp);
    if (warp == 2) schedule_tiles(p, maps.q, shared, groups);
  } else {
    claim_registers<Shape::kConsumerRegisters>();
    wait_for_earlier_kernels();
    HopperConsumer<T, Shape>(p, shared, groups, warp / kWarpsPerGroup - 1).run();
  }
}

__global__ void reset_counter(int* counter) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  *counter = 0;
}

/// Axes are (column, head, row, batch). For packed rows the batch axis steps by one row, so that a box can
/// start at any sequence and still read zeros before it.
cudaError_t describe(CUtensorMap* map, const Params& p, const Operand& operand, bool packed, int rows,
                     int heads, int box_heads, int box_rows) {
  return make_tensor_map(map, operand.data, {p.head_size, heads, rows, packed ? rows : p.batch},
                         {1, operand.head_stride, operand.row_stride, operand.batch_stride},
                         {kPanelColumns, box_heads, box_rows, 1});
}

}  // namespace

cudaError_t launch_hopper(const DeviceTraits& device, const Params& p, const Plan& plan,
                          cudaStream_t stream) {
  TensorMaps maps;
  const int keys = p.step_keys.value, packed_heads = plan.packed_heads;
  cudaError_t error =
      describe(&maps.q, p, p.q, p.q_offsets, p.q_rows, p.heads, packed_heads, kWgmmaRows / packed_heads);
  if (!error) error = describe(&maps.kv[kKeyRing], p, p.k, p.kv_offsets, p.kv_rows, p.kv_heads, 1, keys);
  if (!error) error = describe(&maps.kv[kValueRing], p, p.v, p.kv_offsets, p.kv_rows, p.kv_heads, 1, keys);
  if (!error && p.tile_counter) error = launch<reset_counter>(device, {dim3(1), 1}, stream, p.tile_counter);
  if (error) return error;

  const int groups = plan.tile_rows / kWgmmaRows;
  const dim3 blocks(std::min(p.tile_count, device.multiprocessors));
  const auto launch_shape = [&]<typename T, typename Shape>() {
    const LaunchShape shape{blocks, (groups + 1) * kWarpgroupSize, sizeof(HopperShared<Shape>)};
    return launch<hopper_attention<T, Shape>>(device, shape, stream, p, maps, groups);
  };
  return with_element_and_size(p, [&]<typename T, int Size>() {
    if constexpr (Size == 64) {
      if (groups == 4) return launch_shape.template operator()<T, HopperShape<Size, 4>>();
    }
    return launch_shape.template operator()<T, HopperShape<Size, Size == 64 ? 3 : 2>>();
  });
}

}  // namespace nk::attention

#endif
