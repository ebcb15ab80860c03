// The Hopper kernel's shapes and shared memory. hopper.cu describes the kernel as a whole.
#pragma once

#include "primitives/tma.cuh"
#include "primitives/wgmma.cuh"
#include "tile.cuh"

namespace nk::attention {

template <int PaddedSize>
struct HopperShape {
  static constexpr int kSize = PaddedSize;
  static constexpr int kKeys = hopper_step_keys(kSize);
  static constexpr int kMaxGroups = hopper_max_groups(kSize);
  /// Where registers allow, Q moves into them, which spares shared-memory bandwidth and a second Q buffer.
  static constexpr bool kQueriesInRegisters = kSize == 128;
  static constexpr int kQueryStages = kSize == 64 ? 3 : 1;
  static constexpr int kKeyStages = kSize == 64 ? 4 : kSize == 128 ? 3 : 2;
};

struct TensorMaps {
  CUtensorMap q, kv[2];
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
};

inline constexpr int kKeyRing = 0, kValueRing = 1;

}  // namespace nk::attention
