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
  /// Registers per thread, after the producers have given theirs to the consumers (setmaxnreg).
  static constexpr int kProducerRegisters = MaxGroups == 2 ? 24 : 32;
  static constexpr int kConsumerRegisters = MaxGroups == 2 ? 240 : MaxGroups == 3 ? 160 : 112;
  /// Where registers allow, Q moves into them, which spares shared-memory bandwidth and a second Q buffer.
  static constexpr bool kQueriesInRegisters = kSize == 128;
  /// Whether the softmax's exponentials overlap the warpgroup's own P V wgmma, or run after it, interleaved
  /// with the row sums and the conversion to 16 bits. On an H100 the first is 4% faster at head size 256, and
  /// the second is 6 to 12% faster at the other sizes.
  static constexpr bool kEarlyExponentials = kSize == 256;
  static constexpr int kQueryStages = hopper_query_stages(kSize);
  static constexpr int kKeyStages = hopper_key_stages(kSize);
};

/// The mbarriers of a ring buffer that TMA fills and the consumer warps release.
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

/// The number of tile descriptions kept. It exceeds how far the scheduler can run ahead of the slowest
/// consumer's epilogue.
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
  /// The scheduler signals `tile_ready` to the K and V loaders. The K loader signals `tile_walked` back when
  /// it reaches a tile's last step.
  Barrier tile_ready[kTileRing], tile_walked;
  /// TMA loads complete in the order of their issue, and the first wgmma needs only Q and the first K. So the
  /// other loads of K and V wait until the first load of Q has been issued.
  Barrier queries_started;
};

}  // namespace nk::attention
