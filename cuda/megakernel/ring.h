// The sizes of the shared-memory ring buffer in ring.cuh, which host planning also needs.
#pragma once

#include "primitives/hardware.h"

namespace nk::megakernel {

/// A slot holds 64 padded rows of 128 elements, or 16 weight tiles.
inline constexpr int kSlotBytes = 17408;
/// Each slot is followed by its "full" and "free" signals.
inline constexpr int kSlotStride = kSlotBytes + 128;

constexpr int writer_warps(Architecture architecture) { return architecture.is_hopper() ? 1 : 4; }

}  // namespace nk::megakernel
