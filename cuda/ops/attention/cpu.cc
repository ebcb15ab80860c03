// Attention on the CPU, in float32. A task takes one tile of query rows through its keys in steps, with a
// running softmax. Rows lie across the vector lanes, so the softmax needs no sums within a vector, and keys
// and values are read a row at a time, wherever their pages lie.
#include "cpu.h"

#include "cpu/threads.h"
#include "cpu/vectors.h"

namespace nk::attention {
namespace {

/// Both divide a block of a block mask, so a step of a tile lies in one block.
constexpr int kTileRows = 32, kStepKeys = 32;
/// A product keeps the sums of this many keys or columns in registers.
constexpr int kBand = 4;

/// One value for each row of a tile.
struct alignas(64) Rows {
  float values[kTileRows];
  float& operator[](int row) { return values[row]; }
};

Sequence sequence_at(const Problem& p, int index) {
  Sequence sequence{index, index, index, p.q_rows, p.kv_rows};
  const auto unpack = [&](const int* offsets, int& start, int& length) {
    if (!offsets) return;
    start = std::clamp(offsets[index], 0, length);
    length = std::clamp(offsets[index + 1], start, length) - start;
  };
  unpack(p.q_offsets, sequence.q_batch, sequence.queries);
  unpack(p.kv_offsets, sequence.kv_batch, sequence.keys);
  if (p.kv_lengths) sequence.keys = std::clamp(p.kv_lengths[index], 0, sequence.keys);
  return sequence;
}

float widen(Element element, uint16_t bits) {
  return element == Element::kFloat16 ? cpu::widen_half(bits) : cpu::widen_bfloat16(bits);
}

/// For each i below kBand, sums[i] += the sum over j < count of factor(i, j) * terms[j]. It may leave out the
/// rows from `rows` on.
template <int Lanes, typename Factor>
void accumulate(Rows* sums, const Rows* terms, int count, int rows, Factor factor) {
  using Vector = cpu::Vector<float, Lanes>;
  for (int row = 0; row < rows; row += 2 * Lanes) {
    Vector low[kBand] = {}, high[kBand] = {}, first, second;
    for (int j = 0; j < count; ++j) {
      cpu::load(first, terms[j].values + row);
      cpu::load(second, terms[j].values + row + Lanes);
#pragma GCC unroll 4
      for (int i = 0; i < kBand; ++i) {
        low[i] += factor(i, j) * first;
        high[i] += factor(i, j) * second;
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kBand; ++i) {
      cpu::load(first, sums[i].values + row);
      cpu::load(second, sums[i].values + row + Lanes);
      cpu::store(sums[i].values + row, Vector(first + low[i]));
      cpu::store(sums[i].values + row + Lanes, Vector(second + high[i]));
    }
  }
}

/// Up to `kTileRows` rows of one sequence that share a KV head. Rows count packed heads, then positions.
class Tile {
 public:
  Tile(const Problem& p, const ScoreTerms& terms, Element element, const Sequence& sequence, int packed_heads,
       int first_head, int first_row)
      : p_(p),
        terms_(terms),
        element_(element),
        sequence_(sequence),
        rows_(std::min(kTileRows, sequence.queries * packed_heads - first_row)),
        kv_head_(first_head / (p.heads / p.kv_heads)) {
    for (int row = 0; row < kTileRows; ++row) {
      // The spare lanes repeat the last row, and are not written.
      const int index = first_row + std::min(row, rows_ - 1);
      position_[row] = index / packed_heads;
      head_[row] = first_head + index % packed_heads;
      const int own_key = position_[row] + sequence.keys - sequence.queries;
      first_key_[row] = own_key - p.window_left;
      last_key_[row] = own_key + p.window_right;
      top_[row] = -INFINITY;
      sum_[row] = 0;
    }
  }

  template <int Lanes>
  void attend() {
    for (int row = 0; row < kTileRows; ++row) {
      const float* query = read_row(element_, address_of(p_.q, row), p_.head_size, buffers_[0]);
      for (int column = 0; column < p_.head_size; ++column) queries_[column][row] = query[column];
    }
    std::fill_n(output_, p_.head_size, Rows{});
    const int end = std::min(last_key_[kTileRows - 1] + 1, sequence_.keys);
    for (int key = std::max(first_key_[0], 0), next; key < end; key = next) {
      next = std::min((key / kStepKeys + 1) * kStepKeys, end);
      if (keeps_block(key)) step<Lanes>(key, next - key);
    }
    write_results();
  }

 private:
  char* address_of(const Operand& operand, int row) const {
    return row_address(operand, element_, sequence_.q_batch, position_[row], head_[row]);
  }

  bool keeps_block(int key) const {
    const BlockMask& mask = p_.mask;
    return !mask.data || mask.data[sequence_.index * mask.batch_stride + head_[0] * mask.head_stride +
                                   position_[0] / mask.block_size * mask.row_stride + key / mask.block_size];
  }

  /// Points `step_rows_` at a step's rows of K or V. Zeros pad them to whole bands.
  void read_step(const Operand& operand, int start, int count) {
    for (int i = 0; i < kStepKeys; ++i) {
      const char* address =
          i < count ? key_address(p_, operand, element_, sequence_, start + i, kv_head_) : nullptr;
      step_rows_[i] = read_key(p_, element_, address, buffers_[i]);
    }
  }

  /// Prefetches the values of a band of keys, and the keys of the same band in the next step.
  void prefetch_band(int first) const {
    const auto prefetch = [&](const Operand& operand, int key) {
      if (key < sequence_.keys)
        prefetch_key(p_, element_, key_address(p_, operand, element_, sequence_, key, kv_head_));
    };
    for (int key = first; key < first + kBand; ++key) prefetch(p_.v, key), prefetch(p_.k, key + kStepKeys);
  }

  template <int Lanes>
  void step(int start, int count) {
    read_step(p_.k, start, count);
    std::fill_n(scores_, kStepKeys, Rows{});
    for (int key = 0; key < count; key += kBand) {
      prefetch_band(start + key);
      accumulate<Lanes>(scores_ + key, queries_, p_.head_size, rows_,
                        [&](int i, int column) { return step_rows_[key + i][column]; });
    }
    for (int key = 0; key < count; ++key) {
      for (float& score : scores_[key].values) score *= p_.scale;
    }
    if (p_.soft_cap > 0 || terms_.any()) adjust_scores(start, count);
    weigh_scores(start, count);
    read_step(p_.v, start, count);
    for (int column = 0; column < p_.head_size; column += kBand) {
      accumulate<Lanes>(output_ + column, scores_, count, rows_,
                        [&](int i, int key) { return step_rows_[key][column + i]; });
    }
  }

  /// Applies the soft cap, the bias and the per-token mask.
  [[gnu::noinline]] void adjust_scores(int start, int count) {
    for (int row = 0; row < rows_; ++row) {
      const auto for_each_term = [&]<typename Value>(const ScoreTable& table, Value, auto apply) {
        if (!table.data) return;
        const Value* terms = table.row<Value>(sequence_.index, head_[row], position_[row]);
        for (int key = 0; key < count; ++key) apply(scores_[key][row], terms[table.column(start + key)]);
      };
      for (int key = 0; p_.soft_cap > 0 && key < count; ++key) {
        scores_[key][row] = p_.soft_cap * std::tanh(scores_[key][row] / p_.soft_cap);
      }
      if (terms_.bias_is_float32) {
        for_each_term(terms_.bias, float{}, [](float& score, float bias) { score += usable_bias(bias); });
      } else {
        for_each_term(terms_.bias, uint16_t{},
                      [&](float& score, uint16_t bias) { score += usable_bias(widen(element_, bias)); });
      }
      for_each_term(terms_.mask, uint8_t{},
                    [](float& score, uint8_t is_seen) { score = cpu::choose(is_seen, score, -INFINITY); });
    }
  }

  /// Turns scores into weights, relative to each row's highest score so far, and rescales the earlier sums.
  void weigh_scores(int start, int count) {
    Rows top = top_, offset, correction, sum{};
    for (int key = 0; key < count; ++key) {
      for (int row = 0; row < kTileRows; ++row) {
        const bool is_seen = (start + key >= first_key_[row]) & (start + key <= last_key_[row]);
        const float score = scores_[key][row] = cpu::choose(is_seen, scores_[key][row], -INFINITY);
        top[row] = cpu::choose(score > top[row], score, top[row]);
      }
    }
    for (int row = 0; row < kTileRows; ++row) {
      offset[row] = cpu::choose(top[row] == -INFINITY, 0, top[row]);
      correction[row] = cpu::power_of_two((top_[row] - offset[row]) * kLog2E);
    }
    top_ = top;
    for (int key = 0; key < count; ++key) {
      for (int row = 0; row < kTileRows; ++row) {
        sum[row] += scores_[key][row] = cpu::power_of_two((scores_[key][row] - offset[row]) * kLog2E);
      }
    }
    for (int row = 0; row < kTileRows; ++row) sum_[row] = sum_[row] * correction[row] + sum[row];
    for (int column = 0; column < p_.head_size; ++column) {
      for (int row = 0; row < kTileRows; ++row) output_[column][row] *= correction[row];
    }
  }

  /// A row that saw no key gets zeros, and a log-sum-exp of minus infinity.
  [[gnu::noinline]] void write_results() {
    for (int row = 0; row < rows_; ++row) {
      const float factor = sum_[row] == 0 ? 0 : 1 / sum_[row];
      for (int column = 0; column < p_.head_size; ++column)
        buffers_[0][column] = output_[column][row] * factor;
      write_row(element_, address_of(p_.out, row), buffers_[0], p_.head_size);
      write_log_sum_exp(p_, sequence_, head_[row], position_[row], top_[row] + std::log(sum_[row]));
    }
  }

  const Problem& p_;
  const ScoreTerms& terms_;
  const Element element_;
  const Sequence sequence_;
  const int rows_, kv_head_;
  int position_[kTileRows], head_[kTileRows];
  /// The window of each row, which may stick out of the sequence.
  int first_key_[kTileRows], last_key_[kTileRows];
  Rows top_, sum_, scores_[kStepKeys], queries_[kMaxCpuHeadSize], output_[kMaxCpuHeadSize];
  const float* step_rows_[kStepKeys];
  float buffers_[kStepKeys][kMaxCpuHeadSize];
};

/// Gives the packed rows before the first sequence and after the last the result of a query that sees no key.
void clear_unused_rows(const Problem& p, Element element) {
  const int bytes = p.head_size * (element == Element::kFloat32 ? 4 : 2);
  for (int row = 0; row < p.q_rows; ++row) {
    if (row >= p.q_offsets[0] && row < p.q_offsets[p.batch]) continue;
    for (int head = 0; head < p.heads; ++head) {
      if (p.clears_out) std::fill_n(row_address(p.out, element, row, 0, head), bytes, 0);
      if (p.clears_log_sum_exp) p.log_sum_exp[head * p.q_rows + row] = -INFINITY;
    }
  }
}

}  // namespace

void run_on_cpu(const Problem& p, const ScoreTerms& terms, Element element) {
  if (p.q_offsets) clear_unused_rows(p, element);
  // A block mask differs by head.
  const int packed_heads = p.mask.data ? 1 : p.heads / p.kv_heads;
  const auto tiles_of = [&](const Sequence& s) { return ceil_div(s.queries * packed_heads, kTileRows); };
  std::vector<Sequence> sequences, decoding;
  std::vector<int64_t> first_tasks{0};
  for (int index = 0; index < p.batch; ++index) {
    const Sequence sequence = sequence_at(p, index);
    if (sequence.queries == 1 && decodes_on_cpu(p, terms)) {
      decoding.push_back(sequence);
      continue;
    }
    sequences.push_back(sequence);
    first_tasks.push_back(first_tasks.back() + int64_t{tiles_of(sequence)} * (p.heads / packed_heads));
  }
  decode_on_cpu(p, element, decoding);
  cpu::parallel_for(first_tasks.back(), 1, [&](int64_t task, int64_t) {
    const size_t index = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
    const int own_task = int(task - first_tasks[index]), tiles = tiles_of(sequences[index]);
    Tile tile(p, terms, element, sequences[index], packed_heads, own_task / tiles * packed_heads,
              own_task % tiles * kTileRows);
    cpu::with_vectors([&]<int Lanes>() { tile.attend<Lanes>(); });
  });
}

}  // namespace nk::attention
