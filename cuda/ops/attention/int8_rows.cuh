// Reads the 8-bit KV cache (int8_rows.h). Rows are copied to shared memory as they are, and then expanded
// into the 16-bit tiles that the GEMMs take.
#pragma once

#include "int8_rows.h"
#include "primitives/dynamic_shared.cuh"
#include "warp_tiles.cuh"

namespace nk::attention {

/// `Threads` neighbouring threads expand the `Keys` rows at `source` into a swizzled tile. Rows that are not
/// `valid(row)`, and any columns past the head size, become zeros.
template <typename T, int Keys, int Size, int Threads, typename Valid>
__device__ __forceinline__ void expand_rows(const Params& p, uint32_t source, uint32_t tile, Valid valid) {
  constexpr int kChunks = Size / kChunkColumns, kRowsPerPass = Threads / kChunks, kBatch = 4;
  // A byte in bits 8 to 15 of the float 2^15 adds to its value, which is much faster than a conversion.
  constexpr uint32_t kBaseBits = 0x47000000;
  constexpr float kBase = 0x1p15f;
  const int chunk = threadIdx.x % kChunks, column = chunk * kChunkColumns;
  const int pitch = int8_row_bytes(p.head_size),
            scale_offset = p.head_size + column / int8_group_columns(Size) * 2;
#pragma unroll 2
  for (int pass = 0; pass < Keys; pass += kBatch * kRowsPerPass) {
    const int first = pass + threadIdx.x % Threads / kChunks;
    // The compiler would not move these loads ahead of the stores by itself.
    uint2 bytes[kBatch];
    uint32_t scales[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const uint32_t row = source + (first + i * kRowsPerPass) * pitch;
      bytes[i] = shared_at<uint2>(row + column);
      scales[i] = shared_at<uint16_t>(row + scale_offset);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = first + i * kRowsPerPass;
      const float scale = valid(row) && column < p.head_size ? __uint_as_float(scales[i] << 16) : 0;
      const auto pair = [&](uint32_t word, int byte) {
        const auto value = [&](int index) {
          return fmaf(__uint_as_float(__byte_perm(word, kBaseBits, 0x7404 + 0x10 * index)), scale,
                      -(kBase + kInt8Zero) * scale);
        };
        return pack_pair<T>(value(byte), value(byte + 1));
      };
      shared_at<uint4>(tile + swizzled_offset<Keys>(row, chunk)) = {pair(bytes[i].x, 0), pair(bytes[i].x, 2),
                                                                    pair(bytes[i].y, 0), pair(bytes[i].y, 2)};
    }
  }
}

/// As `copy_async_16`. These rows are aligned to only 8 bytes.
__device__ __forceinline__ void copy_async_8(uint32_t destination, const void* source, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(destination), "l"(source),
               "r"(valid ? 8 : 0)
               : "memory");
#else
  shared_at<uint2>(destination) = valid ? __ldg(static_cast<const uint2*>(source)) : uint2{};
#endif
}

/// As `copy_keys`, but the rows arrive one after another, for `expand_rows`.
template <int Keys, int Size, int Threads>
__device__ __forceinline__ void copy_int8_keys(const Params& p, const Tile& tile, const Step& step,
                                               const Operand& operand, uint32_t address) {
  constexpr int kRowThreads = 4, kRowsPerPass = Threads / kRowThreads;
  const int pitch = int8_row_bytes(p.head_size), first_byte = threadIdx.x % kRowThreads * 8;
#pragma unroll
  for (int pass = 0; pass < Keys; pass += kRowsPerPass) {
    const int row = pass + threadIdx.x / kRowThreads, key = step.start + row;
    const KeyPlace place = place_key(p, tile, key, key >= step.begin);
    const uint16_t* source = row_pointer(operand, place.batch, place.row, tile.kv_head);
#pragma unroll
    for (int offset = 0; offset < int8_row_bytes(Size); offset += kRowThreads * 8) {
      const int byte = first_byte + offset;
      if (byte < pitch) copy_async_8(address + row * pitch + byte, source + byte / 2, place.valid);
    }
  }
}

}  // namespace nk::attention
