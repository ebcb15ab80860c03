// A block takes a band, and each thread one of its bytes at a time.
#include "launch/kernel.cuh"
#include "retile.h"

namespace nk::quantized {
namespace {

__device__ __forceinline__ void move_band(const RetileParams& p) {
  follow_earlier_kernels();
  const int64_t first_row = int64_t{blockIdx.x} * formats::kBandRows;
  uint8_t* band = p.bands + int64_t{blockIdx.x} * p.map.layout.band_bytes;
  for (int byte = threadIdx.x; byte < p.map.layout.band_bytes; byte += kRetileThreads) {
    uint32_t tiled = p.to_rows ? band[byte] : 0;
    p.map.for_each_field(byte, [&](const formats::Field& field) {
      if (first_row + field.row >= p.row_count) return;
      uint8_t* stored = p.rows + (first_row + field.row) * p.row_bytes + field.row_bit / 8;
      const uint32_t mask = (1 << field.width) - 1, shift = field.row_bit % 8;
      if (p.to_rows) {
        // Several threads have bits of one byte, and atomics take whole words.
        const int in_word = reinterpret_cast<uintptr_t>(stored) % 4;
        atomicOr(reinterpret_cast<uint32_t*>(stored - in_word),
                 ((tiled >> field.shift & mask) ^ field.inverted) << (8 * in_word + shift));
      } else {
        tiled |= ((*stored >> shift & mask) ^ field.inverted) << field.shift;
      }
    });
    if (!p.to_rows) band[byte] = tiled;
  }
}

}  // namespace

NK_KERNEL(retile, __launch_bounds__(kRetileThreads), move_band)

}  // namespace nk::quantized
