// Flash attention on wgmma and TMA, for sm_90a. The kernel is persistent, with one block on each
// multiprocessor, and warp-specialized.
//
// Three producer warps load Q, K and V into ring buffers in shared memory, whose stages each have a "full"
// and an "empty" mbarrier, and publish descriptions of the tiles and steps. One to four consumer warpgroups
// take 64 query rows each. A consumer issues Q K^T of step n + 1 together with P V of step n, and runs the
// softmax meanwhile. This pipeline continues across tile boundaries.
#include "params.h"

#if NK_HOPPER

#include "hopper_consumer.cuh"
#include "hopper_producer.cuh"

namespace nk::attention {
namespace {

constexpr int kWarpsPerGroup = kWarpgroupSize / kWarpSize;

template <typename T, int Size, int MaxGroups>
__device__ __forceinline__ void attend(const HopperParams& launch) {
  using Shape = HopperShape<Size, MaxGroups>;
  static_assert(sizeof(HopperShared<Shape>) <= hopper_shared_bytes(Size, MaxGroups));
  const Params& p = launch.params;
  const int groups = launch.groups;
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
    prefetch_tensor_map(launch.q);
    for (const TensorMap& map : launch.kv) prefetch_tensor_map(map);
  }
  __syncthreads();

  if (warp < kWarpsPerGroup) {
    release_registers<Shape::kProducerRegisters>();
    if (warp < 2 && !p.pages.data) load_steps<false>(p, launch.kv[warp], shared, warp);
    if (warp < 2 && p.pages.data) load_steps<true>(p, launch.kv[warp], shared, warp);
    if (warp == 2) schedule_tiles(p, launch.q, shared, groups);
  } else {
    claim_registers<Shape::kConsumerRegisters>();
    wait_for_earlier_kernels();
    HopperConsumer<T, Shape>(p, shared, groups, warp / kWarpsPerGroup - 1).run();
  }
}

__device__ __forceinline__ void reset_counter(int* counter) {
  follow_earlier_kernels();
  *counter = 0;
}

}  // namespace

NK_16_BIT_KERNELS(hopper_attention, __launch_bounds__(5 * kWarpgroupSize, 1), attend, 64, 4)
NK_16_BIT_KERNELS(hopper_attention, __launch_bounds__(4 * kWarpgroupSize, 1), attend, 64, 3)
NK_16_BIT_KERNELS(hopper_attention, __launch_bounds__(3 * kWarpgroupSize, 1), attend, 128, 2)
NK_16_BIT_KERNELS(hopper_attention, __launch_bounds__(3 * kWarpgroupSize, 1), attend, 256, 2)
NK_KERNEL(reset_tile_counter, , reset_counter)

}  // namespace nk::attention

#endif
