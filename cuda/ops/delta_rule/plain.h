// The layer for any shape, one token at a time. A team takes one key head of one sequence, with all the value
// heads that share it. On a GPU the team is a block, and on the CPU one thread with vector instructions.
//
// A `Team` has `rank` and `size`, `sync()`, and `dot(a, b, count)`, which a thread computes by itself.
#pragma once

#include "delta_rule.h"
#include "formulas.h"

namespace nk::delta_rule {

/// One token's heads, which the team shares.
struct Heads {
  float query[kLargestHead], key[kLargestHead], value[kLargestHead];
};

template <typename T, typename Team>
class PlainLayer {
 public:
  NK_FORMULA PlainLayer(const Params& p, Team team, Heads& heads, Sequence sequence)
      : p_(p), team_(team), heads_(heads), sequence_(sequence) {}

  NK_FORMULA void run(int key_head) {
    const int first_head = key_head * p_.group(), end_head = first_head + p_.group();
    for (int token = 0; token < sequence_.tokens; ++token) {
      row_ = sequence_.first_row + token;
      clears_ = sequence_.is_new && token == 0;
      convolve(heads_.query, key_head * p_.key_size, p_.key_size);
      convolve(heads_.key, (p_.key_heads + key_head) * p_.key_size, p_.key_size);
      for (int head = first_head; head < end_head; ++head) {
        convolve(heads_.value, p_.value_channel() + head * p_.value_size, p_.value_size);
        team_.sync();
        advance(head);
        team_.sync();
        finish(head);
        team_.sync();
      }
    }
  }

 private:
  NK_FORMULA void convolve(float* __restrict out, int first_channel, int count) const {
    float* __restrict history = p_.history(sequence_.slot, first_channel);
    const float* __restrict filters = p_.filters + first_channel * p_.taps;
    const T* __restrict inputs = p_.input.at<T>(row_, first_channel);
    for (int i = team_.rank; clears_ && i < count; i += team_.size) {
      for (int tap = 0; tap < p_.taps; ++tap) history[i * p_.taps + tap] = 0;
    }
    const auto with_taps = [&](int taps) {
      for (int i = team_.rank; i < count; i += team_.size) {
        float newer = inputs[i], sum = newer * filters[i * taps + taps - 1];
        for (int tap = taps - 2; tap >= 0; --tap) {
          const float older = history[i * taps + tap];
          sum += older * filters[i * taps + tap];
          history[i * taps + tap] = newer;
          newer = older;
        }
        out[i] = sum;
      }
    };
    // A constant lets the compiler unroll the usual case.
    p_.taps == kTaps ? with_taps(kTaps) : with_taps(p_.taps);
    for (int i = team_.rank; i < count; i += team_.size) out[i] = silu(out[i]);
  }

  /// Updates a head's state, and replaces its values with its outputs.
  NK_FORMULA void advance(int head) const {
    const int size = p_.key_size;
    const float* __restrict query = heads_.query, * __restrict key = heads_.key;
    const TokenUpdate update{
        sigmoid(*p_.beta.at<T>(row_, head)),
        fast_exp(log_decay(*p_.step.at<T>(row_, head), fast_exp(p_.log_rate[head]), p_.step_bias[head])),
        inverse_length(team_.dot(key, key, size)), inverse_length(team_.dot(query, query, size)),
        team_.dot(query, key, size)};
    float* const state = p_.state(sequence_.slot, head);
    for (int column = team_.rank; column < p_.value_size; column += team_.size) {
      float* __restrict row = state + column * size;
      for (int i = 0; clears_ && i < size; ++i) row[i] = 0;
      const float change = update.change(heads_.value[column], team_.dot(row, key, size));
      heads_.value[column] = update.output(change, team_.dot(row, query, size));
      for (int i = 0; i < size; ++i) row[i] = update.decay * row[i] + change * key[i];
    }
  }

  NK_FORMULA void finish(int head) const {
    const int size = p_.value_size;
    const float scale =
        output_scale(team_.dot(heads_.value, heads_.value, size), size, p_.key_size, p_.epsilon);
    const T* __restrict gate = p_.gate.at<T>(row_, head * size);
    T* __restrict out = p_.out.at<T>(row_, head * size);
    for (int i = team_.rank; i < size; i += team_.size)
      out[i] = T(heads_.value[i] * scale * p_.norm[i] * silu(gate[i]));
  }

  const Params& p_;
  const Team team_;
  Heads& heads_;
  const Sequence sequence_;
  int row_;
  bool clears_;
};

}  // namespace nk::delta_rule
