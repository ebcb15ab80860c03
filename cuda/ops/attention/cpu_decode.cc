// Attention on the CPU for sequences with one query, as in decoding. Too few rows share a KV head to fill the
// vector lanes, so here the lanes lie along the head dimension. A task takes one chunk of one KV head's keys,
// and the chunks' softmax states are then merged in order (split-KV). The chunks do not depend on the number
// of threads.
#include <memory>
#include <numeric>

#include "cpu.h"
#include "cpu/threads.h"
#include "cpu/vectors.h"

namespace nk::attention {
namespace {

constexpr int kChunkKeys = 128;
/// A register tile is this many query heads by this many keys.
constexpr int kBand = 4;
/// How many keys ahead rows are prefetched.
constexpr int kPrefetchKeys = 16;

struct Task {
  const Sequence* sequence;
  int kv_head, first_key, keys;
};

/// A query head's state after a chunk is its highest score, the sum of its weights, and its weighted values.
enum StateField { kTop, kSum, kValues };

/// The rows of K and then of V that a task reads, in bands.
class ChunkRows {
 public:
  ChunkRows(const Problem& p, Element element, const Task& task)
      : p_(p), element_(element), padded_(ceil_div(task.keys, kBand) * kBand) {
    for (int i = 0; i < task.keys; ++i) {
      addresses_[i] = key_address(p, p.k, element, *task.sequence, task.first_key + i, task.kv_head);
      addresses_[padded_ + i] =
          key_address(p, p.v, element, *task.sequence, task.first_key + i, task.kv_head);
    }
    for (int i = 0; i < kPrefetchKeys; ++i) prefetch(i);
  }

  void read_keys(int key, const float* (&rows)[kBand]) { read_band(key, rows); }
  void read_values(int key, const float* (&rows)[kBand]) { read_band(padded_ + key, rows); }

 private:
  void prefetch(int index) const { prefetch_key(p_, element_, addresses_[index]); }

  void read_band(int first, const float* (&rows)[kBand]) {
    for (int i = 0; i < kBand; ++i) {
      prefetch(first + i + kPrefetchKeys);
      rows[i] = read_key(p_, element_, addresses_[first + i], buffers_[i]);
    }
  }

  const Problem& p_;
  const Element element_;
  const int padded_;
  const char* addresses_[2 * kChunkKeys + kPrefetchKeys] = {};
  float buffers_[kBand][kMaxCpuHeadSize];
};

/// Up to `kBand` query heads against a chunk. Spare rows repeat the last head.
template <int Lanes>
class HeadBand {
 public:
  HeadBand(const Problem& p, Element element, const Task& task, int first_head, int heads)
      : size_(p.head_size), keys_(task.keys), heads_(heads) {
    for (int i = 0; i < kBand; ++i) {
      const char* row =
          row_address(p.q, element, task.sequence->q_batch, 0, first_head + std::min(i, heads - 1));
      queries_[i] = read_row(element, row, size_, buffers_[i]);
      std::fill_n(output_[i], size_, 0.f);
    }
  }

  void attend(ChunkRows& rows, float scale, float* states) {
    const float* band[kBand];
    for (int key = 0; key < keys_; key += kBand) rows.read_keys(key, band), score(key, band, scale);
    for (int i = 0; i < heads_; ++i) weigh(scores_[i], states + i * (kValues + size_));
    for (int key = 0; key < keys_; key += kBand) rows.read_values(key, band), add_values(key, band);
    for (int i = 0; i < heads_; ++i) std::copy_n(output_[i], size_, states + i * (kValues + size_) + kValues);
  }

 private:
  using Vector = cpu::Vector<float, Lanes>;

  void score(int first_key, const float* const (&keys)[kBand], float scale) {
    Vector tile[kBand * kBand] = {}, query, key;
    for (int column = 0; column < size_; column += Lanes) {
#pragma GCC unroll 16
      for (int i = 0; i < kBand * kBand; ++i) {
        cpu::load(query, queries_[i / kBand] + column);
        cpu::load(key, keys[i % kBand] + column);
        tile[i] += query * key;
      }
    }
    cpu::add_lanes<Lanes, kBand * kBand>(tile);
    float totals[kBand][kBand];
#pragma GCC unroll 4
    for (int i = 0; i < kBand * kBand; i += Lanes)
      cpu::store(&totals[i / kBand], Vector(tile[i / Lanes] * scale));
    for (int i = 0; i < kBand; ++i) std::copy_n(totals[i], kBand, scores_[i] + first_key);
  }

  /// Turns a head's scores into weights, relative to the highest.
  void weigh(float* scores, float* state) const {
    constexpr int kRun = 16;
    const int padded = ceil_div(keys_, kRun) * kRun;
    std::fill(scores + keys_, scores + padded, -INFINITY);
    float tops[kRun], sums[kRun] = {};
    std::fill_n(tops, kRun, -INFINITY);
    for (const float* run = scores; run < scores + padded; run += kRun) {
#pragma GCC unroll 1
      for (int i = 0; i < kRun; ++i) tops[i] = cpu::choose(run[i] > tops[i], run[i], tops[i]);
    }
    state[kTop] = std::ranges::max(tops);
    const float offset = state[kTop] == -INFINITY ? 0 : state[kTop];
    for (float* run = scores; run < scores + padded; run += kRun) {
#pragma GCC unroll 1
      for (int i = 0; i < kRun; ++i) sums[i] += run[i] = cpu::power_of_two((run[i] - offset) * kLog2E);
    }
    state[kSum] = std::accumulate(sums, sums + kRun, 0.f);
  }

  void add_values(int first_key, const float* const (&rows)[kBand]) {
    for (int column = 0; column < size_; column += Lanes) {
      Vector values[kBand], sum;
#pragma GCC unroll 4
      for (int j = 0; j < kBand; ++j) cpu::load(values[j], rows[j] + column);
      for (int i = 0; i < heads_; ++i) {
        cpu::load(sum, output_[i] + column);
#pragma GCC unroll 4
        for (int j = 0; j < kBand; ++j) sum += scores_[i][first_key + j] * values[j];
        cpu::store(output_[i] + column, sum);
      }
    }
  }

  const int size_, keys_, heads_;
  const float* queries_[kBand];
  alignas(64) float scores_[kBand][kChunkKeys], output_[kBand][kMaxCpuHeadSize],
      buffers_[kBand][kMaxCpuHeadSize];
};

/// Writes one head's result from its states in `chunks` chunks, which are `pitch` apart.
void merge(const Problem& p, Element element, const Sequence& sequence, int head, const float* states,
           int chunks, int64_t pitch) {
  float top = -INFINITY, sum = 0, values[kMaxCpuHeadSize] = {};
  for (int chunk = 0; chunk < chunks; ++chunk) top = std::max(top, states[chunk * pitch + kTop]);
  for (int chunk = 0; chunk < chunks; ++chunk, states += pitch) {
    const float factor = states[kTop] == top ? 1 : std::exp(states[kTop] - top);
    sum += factor * states[kSum];
    for (int column = 0; column < p.head_size; ++column) values[column] += factor * states[kValues + column];
  }
  const float factor = sum == 0 ? 0 : 1 / sum;
  for (int column = 0; column < p.head_size; ++column) values[column] *= factor;
  write_row(element, row_address(p.out, element, sequence.q_batch, 0, head), values, p.head_size);
  write_log_sum_exp(p, sequence, head, 0, top + std::log(sum));
}

int first_key_of(const Problem& p, const Sequence& sequence) {
  return std::max(sequence.keys - 1 - p.window_left, 0);
}

}  // namespace

bool decodes_on_cpu(const Problem& p, const ScoreTerms& terms) {
  return !p.mask.data && !terms.any() && !(p.soft_cap > 0) && p.head_size % 16 == 0;
}

void decode_on_cpu(const Problem& p, Element element, const std::vector<Sequence>& sequences) {
  std::vector<Task> tasks;
  for (const Sequence& sequence : sequences) {
    for (int key = first_key_of(p, sequence); key < sequence.keys; key += kChunkKeys) {
      for (int kv_head = 0; kv_head < p.kv_heads; ++kv_head)
        tasks.push_back({&sequence, kv_head, key, std::min(kChunkKeys, sequence.keys - key)});
    }
  }
  const int group = p.heads / p.kv_heads, state_size = kValues + p.head_size;
  // For each sequence and chunk, the state of every head.
  const std::unique_ptr<float[]> states(new float[tasks.size() * group * state_size]);
  cpu::parallel_for(tasks.size(), 1, [&](int64_t index, int64_t) {
    cpu::with_vectors([&]<int Lanes>() {
      const Task& task = tasks[index];
      ChunkRows rows(p, element, task);
      for (int head = 0; head < group; head += kBand) {
        HeadBand<Lanes> band(p, element, task, task.kv_head * group + head, std::min(kBand, group - head));
        band.attend(rows, p.scale, &states[(index * group + head) * state_size]);
      }
    });
  });
  const int64_t pitch = int64_t{p.heads} * state_size;
  const float* next = states.get();
  for (const Sequence& sequence : sequences) {
    const int chunks = ceil_div(sequence.keys - first_key_of(p, sequence), kChunkKeys);
    for (int head = 0; head < p.heads; ++head)
      merge(p, element, sequence, head, next + head * state_size, chunks, pitch);
    next += chunks * pitch;
  }
}

}  // namespace nk::attention
