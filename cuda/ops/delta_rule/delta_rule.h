// A Gated DeltaNet layer between its input and output projections, over a packed batch of sequences.
//
// A short causal convolution and a SiLU turn the input into queries, keys and values. Queries and keys are
// scaled to unit length. Each value head of each sequence has a state S of [value_size, key_size], and for
// each token in turn:
//
//   S *= decay;   S += beta (v - S k) k^T;   o = S q / sqrt(key_size)
//
// The output is the RMSNorm of o, times the SiLU of a gate.
//
// Heads of 128 with four taps have fast kernels: recurrent.cu for sequences with few tokens in the step, and
// the chunked form (chunks.cuh) for the others. Any other shape, and the CPU, run plain.h.
#pragma once

#include "launch/gpu.h"

namespace nk::delta_rule {

/// A matrix with a row for each token, of the activations' type.
struct Rows {
  void* data;
  int64_t stride;

  template <typename T>
  NK_ANYWHERE T* at(int row, int column) const {
    return static_cast<T*>(data) + row * stride + column;
  }
};

/// One sequence's part of a step.
struct Sequence {
  int first_row, tokens, slot;
  /// Whether these are its first tokens. Its slot may then hold anything, and counts as zeros.
  int is_new;
};

struct Params {
  /// `input` has the queries, keys and values side by side. `beta` and `step` have a column for each value
  /// head.
  Rows out, input, gate, beta, step;
  /// Each slot has the convolution's past inputs as [channels, taps], oldest first and the last unused, and
  /// then the states as [value_heads, value_size, key_size].
  float* memory;
  /// [channels, taps], [value_heads], [value_heads] and [value_size].
  const float *filters, *step_bias, *log_rate, *norm;
  /// Sequence i has the rows from offsets[i] up to offsets[i + 1], and lengths[i] tokens including those.
  const int32_t *offsets, *lengths, *slots;
  int rows, sequences, slot_count;
  /// Neighbouring value heads share a key head.
  int key_heads, value_heads, key_size, value_size, taps;
  float epsilon;
  /// A sequence with more tokens than this in the step goes to the chunked kernels.
  int most_recurrent;
  void* packets;

  NK_ANYWHERE int group() const { return value_heads / key_heads; }
  NK_ANYWHERE int value_channel() const { return 2 * key_heads * key_size; }
  NK_ANYWHERE int channels() const { return value_channel() + value_heads * value_size; }

  NK_ANYWHERE float* history(int slot, int channel) const {
    const int64_t slot_size = int64_t{channels()} * taps + value_heads * value_size * key_size;
    return memory + slot * slot_size + channel * taps;
  }
  NK_ANYWHERE float* state(int slot, int head) const {
    return history(slot, channels()) + head * value_size * key_size;
  }

  NK_ANYWHERE Sequence sequence(int index) const {
    const int tokens = offsets[index + 1] - offsets[index];
    return {offsets[index], tokens, slots[index], lengths[index] == tokens};
  }
};

/// A null `gpu` means the CPU, which takes float32. No sequence has more than `longest` rows.
void run(Gpu* gpu, Element element, Params params, int longest);

inline constexpr int kLargestHead = 256;
/// The shape that the fast kernels take.
inline constexpr int kHeadSize = 128, kTaps = 4;
inline constexpr int kThreads = 256;
inline constexpr int kMostRecurrent = 16;

/// The tokens that the chunked form takes at a time.
inline constexpr int kChunk = 64;
inline constexpr int kTileBytes = kChunk * kHeadSize * 2;
/// What `prepare_delta_chunks` passes to `scan_delta_chunks` for one chunk of one head, and the room that it
/// takes in shared memory, where tiles are aligned to 1 KiB.
inline constexpr int kPacketBytes = 3 * kTileBytes + 2 * kChunk * sizeof(float);
inline constexpr int kStageBytes = ceil_div(kPacketBytes, 1024) * 1024;

constexpr int scan_stages(Architecture architecture) {
  return architecture.is_hopper() ? 4 : architecture.sm >= 80 ? 2 : 1;
}

NK_DECLARE_KERNEL(delta_plain, Params)
NK_DECLARE_KERNEL(delta_recurrent, Params)
NK_DECLARE_KERNEL(prepare_delta_chunks, Params)
NK_DECLARE_KERNEL(scan_delta_chunks, Params)
NK_DECLARE_KERNEL(finish_delta_chunks, Params)

}  // namespace nk::delta_rule
