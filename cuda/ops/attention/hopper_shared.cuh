// The Hopper kernel's shapes and shared memory. hopper.cu describes the kernel as a whole.
#pragma once

#include "primitives/tma.cuh"
#include "primitives/wgmma.cuh"
#include "tile.cuh"

namespace nk::attention {

template <int PaddedSize, int MaxGroups>
struct HopperShape {
  static constexpr int kSize = PaddedSize;
  static constexpr int kKeys = hopper_step_keys(kSize, MaxGroups);
  static constexpr int kMaxGroups = MaxGroups;
  /// Each thread's registers, once the producers have handed theirs over.
  static constexpr int kProducerRegisters = MaxGroups == 2 ? 24 : 32;
  static constexpr int kConsumerRegisters = MaxGroups == 2 ? 240 : MaxGroups == 3 ? 160 : 112;
  /// Where registers allow, Q moves into them, which spares shared-memory bandwidth and a second Q buffer.
  static constexpr bool kQueriesInRegisters = kSize == 128;
  /// Whether the exponentials run beside the warpgroup's own product with V, or after it, mixed with their
  /// sums and roundings. On an H100 the first is 4% faster at size 256, and the second 6 to 12% at the
  /// others.
  static constexpr bool kEarlyExponentials = kSize == 256;
  static constexpr int kQueryStages = hopper_query_stages(kSize);
  static constexpr int kKeyStages = hopper_key_stages(kSize);
};

/// A ring of buffers that TMA fills and the consumers' warps hand back.
template <int Stages>
struct RingBarriers {
  Barrier full[Stages], empty[Stages];

  __device__ __forceinline__ void init(int readers) {
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].init(1);
      empty[stage].init(readers);
    }
  }
};

/// More tiles than the scheduler can be ahead of the slowest consumer's epilogue.
inline constexpr int kTileRing = 8;

template <typename Shape>
struct HopperShared {
  static constexpr int kPanels = ceil_div(Shape::kSize, kPanelColumns);
  static constexpr int kQueryBytes = kPanels * kWgmmaRows * kPanelRowBytes;
  static constexpr int kKeyBytes = kPanels * Shape::kKeys * kPanelRowBytes;

  uint8_t q[Shape::kMaxGroups][Shape::kQueryStages][kQueryBytes];
  /// K, then V.
  uint8_t kv[2][Shape::kKeyStages][kKeyBytes];
  Tile tiles[kTileRing];
  /// A step's description is published with its K.
  Step steps[Shape::kKeyStages];
  RingBarriers<Shape::kQueryStages> q_ring[Shape::kMaxGroups];
  RingBarriers<Shape::kKeyStages> kv_ring[2];
  /// From the scheduler to the loaders, and from the K loader back.
  Barrier tile_ready[kTileRing], tile_walked;
  /// Loads land in the order they start, so all but the first K wait until the first Q has started.
  Barrier queries_started;
};

}  // namespace nk::attention
