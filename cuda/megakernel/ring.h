// The sizes of the ring in ring.cuh.
#pragma once

#include "primitives/hardware.h"

namespace nk::megakernel {

/// Holds 64 padded rows of 128 elements, or 16 weight tiles.
inline constexpr int kSlotBytes = 17408;
/// A slot is followed by its two signals.
inline constexpr int kSlotStride = kSlotBytes + 128;

constexpr int writer_warps(Architecture architecture) { return architecture.is_hopper() ? 1 : 4; }

}  // namespace nk::megakernel
