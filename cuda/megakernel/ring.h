// The sizes of the shared-memory ring buffer in ring.cuh, which host planning also needs.
#pragma once

#include "primitives/hardware.h"

namespace nk::megakernel {

/// A piece of the stream is this many runs of contiguous bytes, such as parts of eight rows of a matrix.
inline constexpr int kRuns = 8;

/// The most bytes in a run: 1,024 16-bit weights, or a tile of any quantised format.
constexpr int run_bytes(bool quantized) { return quantized ? 2368 : 2048; }
/// The padding puts the same 16 bytes of all runs in different banks, so `ldmatrix` reads them at once.
constexpr int run_stride(bool quantized) { return run_bytes(quantized) + 16; }
/// A slot's runs are followed by its "full" and "free" signals.
constexpr int slot_stride(bool quantized) { return kRuns * run_stride(quantized) + 128; }

/// One warp alone would take nearly as long to issue a piece's copies as an H100's memory takes to deliver
/// it.
inline constexpr int kWriterWarps = 4;

}  // namespace nk::megakernel
