// The gated delta rule of DeltaNet layers, in its recurrent form, over a packed batch of sequences.
//
// Each value head of each sequence has a state S of [key_size, value_size]. For each token in turn:
//
//   S *= decay;   S += k (beta (v - S^T k))^T;   out = S^T q
//
// The columns of S do not depend on each other. So a GPU thread takes one, and the CPU a vector of them.
#pragma once

#include <cstring>
#include <type_traits>

#include "launch/gpu.h"

namespace nk::delta_rule {

/// All tensors are contiguous.
struct Params {
  /// [tokens, value_heads, value_size]
  float* out;
  /// [slots, value_heads, key_size, value_size]
  float* states;
  /// [tokens, key_heads, key_size]. Neighbouring value heads share a key head.
  const float *queries, *keys;
  /// [tokens, value_heads, value_size]
  const float* values;
  /// [tokens, value_heads]
  const float *decays, *betas;
  /// Sequence i has the tokens from offsets[i] up to offsets[i + 1], and the state slots[i].
  const int32_t *offsets, *slots;
  int sequences, key_heads, value_heads, key_size, value_size;
};

/// A null `gpu` means the CPU.
void run(Gpu* gpu, const Params& params);

// A vector may be unaligned, so it is copied. A GPU would do that a byte at a time, so a float is assigned.
template <typename Columns>
NK_ANYWHERE void load(Columns& to, const float* from) {
  if constexpr (std::is_same_v<Columns, float>)
    to = *from;
  else
    memcpy(&to, from, sizeof to);
}

template <typename Columns>
NK_ANYWHERE void store(float* to, const Columns& from) {
  if constexpr (std::is_same_v<Columns, float>)
    *to = from;
  else
    memcpy(to, &from, sizeof from);
}

/// Takes one sequence's tokens through the columns of one head's state that start at `column`. `Columns` is
/// a float, or a vector of floats.
template <typename Columns>
NK_ANYWHERE void advance(const Params& p, int sequence, int head, int column) {
  const int64_t state_size = int64_t{p.key_size} * p.value_size;
  float* state = p.states + (int64_t{p.slots[sequence]} * p.value_heads + head) * state_size + column;
  const int key_head = head / (p.value_heads / p.key_heads);
  for (int64_t token = p.offsets[sequence]; token < p.offsets[sequence + 1]; ++token) {
    const int64_t own = token * p.value_heads + head;
    const float* query = p.queries + (token * p.key_heads + key_head) * p.key_size;
    const float* key = p.keys + (token * p.key_heads + key_head) * p.key_size;
    const float decay = p.decays[own];
    Columns row, value, recalled{}, out{};
    for (int i = 0; i < p.key_size; ++i) {
      load(row, state + i * p.value_size);
      recalled += row * key[i];
    }
    load(value, p.values + own * p.value_size + column);
    const Columns correction = (value - recalled * decay) * p.betas[own];
    for (int i = 0; i < p.key_size; ++i) {
      load(row, state + i * p.value_size);
      row = row * decay + correction * key[i];
      store(state + i * p.value_size, row);
      out += row * query[i];
    }
    store(p.out + own * p.value_size + column, out);
  }
}

inline constexpr int kThreads = 128;

NK_DECLARE_KERNEL(delta_rule, Params)

}  // namespace nk::delta_rule
