// The chunked form of the gated delta rule, for prefill: 64 tokens at a time, on tensor cores.
//
// Within a chunk, let d_i be the cumulative decay through token i, b_i the write strength (beta), and S the
// transposed state at the chunk's start. Then the updates U, the outputs O and the next state S' are
//   U = T (V - d K S)      T = (I + A)^-1 diag(b),  A_ij = b_i (d_i / d_j) k_i.k_j for j < i
//   O = d Q S + P U        P_ij = (d_i / d_j) q_i.k_j for j <= i
//   S' = d_63 S + K^T (d_63 / d) U
// prepare.cu makes K, Q, T and P for all chunks at once, and leaves V in the output. scan.cu walks each
// sequence's chunks in order and replaces V with O, and finish.cu applies the norm and the gate.
#pragma once

#include "heads.cuh"
#include "primitives/mma.cuh"

namespace nk::delta_rule {

/// What the scan needs for one chunk of one head. The tiles are swizzled, and have a row for each token.
struct alignas(16) Packet {
  uint8_t keys[kTileBytes], queries[kTileBytes];
  /// T and P, a panel each.
  uint8_t mixing[kTileBytes];
  /// d_i and d_63 / d_i.
  float decays[kChunk], remaining_decays[kChunk];
};
static_assert(sizeof(Packet) == kPacketBytes);

inline constexpr int kPanelBytes = kChunk * kPanelRowBytes;

/// A sequence that goes to the chunked kernels. The chunks of all those are numbered one after another.
struct ChunkedSequence : Sequence {
  int first_chunk;

  __device__ __forceinline__ Packet& packet(const Params& p, int chunk, int head) const {
    return static_cast<Packet*>(p.packets)[int64_t{first_chunk + chunk} * p.value_heads + head];
  }
};

/// Finds the first chunked sequence for which `is_past(sequences, chunks)` holds, where both counts include
/// that sequence. If there is none, the result has no tokens. The whole warp calls this.
template <typename IsPast>
__device__ __forceinline__ ChunkedSequence find_sequence(const Params& p, IsPast is_past) {
  int sequences = 0, chunks = 0;
#pragma unroll 1
  for (int index = lane_index(); index - lane_index() < p.sequences; index += kWarpSize) {
    const Sequence own = index < p.sequences ? p.sequence(index) : Sequence{};
    const int own_chunks = own.tokens > p.most_recurrent ? ceil_div(own.tokens, kChunk) : 0;
    sequences += warp_running_sum(int{own_chunks > 0});
    chunks += warp_running_sum(own_chunks);
    const uint32_t found = __ballot_sync(kAllLanes, is_past(sequences, chunks));
    const auto take = [&](int value) { return __shfl_sync(kAllLanes, value, __ffs(found) - 1); };
    if (found) {
      return {{take(own.first_row), take(own.tokens), take(own.slot), take(own.is_new)},
              take(chunks - own_chunks)};
    }
    sequences = __shfl_sync(kAllLanes, sequences, kWarpSize - 1);
    chunks = __shfl_sync(kAllLanes, chunks, kWarpSize - 1);
  }
  return {};
}

/// The sequence that has the chunk `blockIdx.y`.
__device__ __forceinline__ ChunkedSequence sequence_of_block(const Params& p) {
  return find_sequence(p, [](int, int chunks) { return chunks > blockIdx.y; });
}

/// Four channels of the convolution's input. Tokens before the step's first come from the history, and those
/// after its last repeat that one.
template <typename T>
__device__ __forceinline__ Floats<4> load_input(const Params& p, const Sequence& sequence, int token,
                                                int channel) {
  if (token >= 0)
    return load_elements<4>(p.input.at<T>(sequence.first_row + min(token, sequence.tokens - 1), channel));
  if (sequence.is_new) return {};
  const float* past = p.history(sequence.slot, channel) + kTaps - 1 + token;
  return {past[0], past[kTaps], past[2 * kTaps], past[3 * kTaps]};
}

/// sums (16 x 64) += left (16 rows) times the transpose of the tile at `address`, with mma.sync. If the tile
/// is lower `Triangular`, its blocks of zeros are skipped.
template <typename T, bool Triangular = false, int Words>
__device__ __forceinline__ void multiply_transposed(float (&sums)[32], const uint32_t (&left)[Words],
                                                    uint32_t address) {
#pragma unroll
  for (int step = 0; step < Words / 4; step += 2) {
    const uint32_t own = address + swizzled_offset<kChunk>(lane_index() % 8, 2 * step + lane_index() / 8);
#pragma unroll
    for (int block = Triangular ? 2 * step : 0; block < 8; ++block) {
      uint32_t right[4];
      load_matrices(right, own + block * 8 * kPanelRowBytes);
      mma_16x8x16<T>(sums + 4 * block, left + 4 * step, right[0], right[1]);
      mma_16x8x16<T>(sums + 4 * block, left + 4 * step + 4, right[2], right[3]);
    }
  }
}

}  // namespace nk::delta_rule
