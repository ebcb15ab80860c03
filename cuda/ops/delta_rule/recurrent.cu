// The whole layer in one kernel, for sequences with a few tokens in the step. It is bound by reading and
// writing each state once.
//
// A block takes one key head of one sequence, so that it alone owns those channels of the convolution's
// history, and goes through the value heads that share it. A head's state stays in registers for all the
// tokens: eight lanes share a row, and each thread has 16 floats of four rows. The convolution runs while the
// state is on its way.
#include "heads.cuh"

namespace nk::delta_rule {
namespace {

constexpr int kRowLanes = 8, kRowsPerPass = kThreads / kRowLanes;
constexpr int kPasses = kHeadSize / kRowsPerPass, kQuads = kHeadSize / kRowLanes / 4;
static_assert(kThreads == 2 * kHeadSize && kThreads == kMostRecurrent * kNormLanes);

enum Part { kQuery, kKey, kValue, kGate };

template <typename T>
struct alignas(16) Shared {
  T projected[kMostRecurrent][4][kHeadSize];
  /// After the convolution. A token's outputs then replace its values.
  float mixed[kMostRecurrent][3][kHeadSize];
  /// Beta and the decay.
  float2 gates[kMostRecurrent];
};

/// The convolution of one channel.
class Channel {
 public:
  __device__ __forceinline__ void load(const Params& p, const Sequence& sequence, int channel) {
    stored_ = p.history(sequence.slot, channel);
    filter_ = load_floats<kTaps>(p.filters + channel * kTaps);
    window_ = sequence.is_new ? Floats<kTaps>{} : load_floats<kTaps>(stored_);
  }

  template <typename T>
  __device__ __forceinline__ void run(Shared<T>& shared, int part, int tokens) {
    const int column = threadIdx.x % kHeadSize;
#pragma unroll 1
    for (int token = 0; token < tokens; ++token) {
      window_[3] = shared.projected[token][part][column];
      shared.mixed[token][part][column] = silu(dot(filter_, window_));
      window_ = {window_[1], window_[2], window_[3], 0};
    }
    *reinterpret_cast<Floats<kTaps>*>(stored_) = window_;
  }

 private:
  float* stored_;
  Floats<kTaps> filter_, window_;
};

/// One thread's part of a head's state.
class State {
 public:
  __device__ __forceinline__ State(float* state, bool is_new)
      : stored_(reinterpret_cast<float4*>(state + first_row() * kHeadSize + first_column())) {
#pragma unroll
    for (int i = 0; i < kPasses * kQuads; ++i) {
      const float4 quad = is_new ? float4{} : __ldcs(address(i));
      rows_[i / kQuads][i % kQuads] = {quad.x, quad.y, quad.z, quad.w};
    }
  }

  __device__ __forceinline__ void store() const {
#pragma unroll
    for (int i = 0; i < kPasses * kQuads; ++i) {
      const Floats<4>& quad = rows_[i / kQuads][i % kQuads];
      __stcs(address(i), float4{quad[0], quad[1], quad[2], quad[3]});
    }
  }

  __device__ __forceinline__ void advance(float (&token)[3][kHeadSize], float2 gates) {
    Floats<4> keys[kQuads];
    // Each row's products with the key and the query, then k.k, q.q and q.k.
    float sums[2 * kPasses + 3] = {}, values[kPasses];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int column = first_column() + quad * kRowLanes * 4;
      const auto query = load_floats<4>(token[kQuery] + column);
      const auto key = keys[quad] = load_floats<4>(token[kKey] + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int pass = 0; pass < kPasses; ++pass) {
          sums[2 * pass] += rows_[pass][quad][i] * key[i];
          sums[2 * pass + 1] += rows_[pass][quad][i] * query[i];
        }
        sums[2 * kPasses] += key[i] * key[i];
        sums[2 * kPasses + 1] += query[i] * query[i];
        sums[2 * kPasses + 2] += query[i] * key[i];
      }
    }
    float* const own = token[kValue] + first_row();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) values[pass] = own[pass * kRowsPerPass];
    __syncwarp();
    warp_sums<kRowLanes>(sums);
    const TokenUpdate update{gates.x, gates.y, inverse_length(sums[2 * kPasses]),
                             inverse_length(sums[2 * kPasses + 1]), sums[2 * kPasses + 2]};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const float change = update.change(values[pass], sums[2 * pass]);
      if (first_column() == 0) own[pass * kRowsPerPass] = update.output(change, sums[2 * pass + 1]);
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) {
        float& element = rows_[pass][i / 4][i % 4];
        element = fmaf(update.decay, element, change * keys[i / 4][i % 4]);
      }
    }
  }

 private:
  __device__ __forceinline__ static int first_row() { return threadIdx.x / kRowLanes; }
  __device__ __forceinline__ static int first_column() { return threadIdx.x % kRowLanes * 4; }
  __device__ __forceinline__ float4* address(int i) const {
    return stored_ + i / kQuads * kRowsPerPass * kHeadSize / 4 + i % kQuads * kRowLanes;
  }

  float4* const stored_;
  Floats<4> rows_[kPasses][kQuads];
};

/// Starts bringing the block's states into L2, even before the previous kernel has finished (PDL). That one
/// could still be writing `slots`, which would only waste the hint.
__device__ __forceinline__ void prefetch_states(const Params& p) {
  if (!kArchitecture.has_dependent_launch() || threadIdx.x >= p.group() * 4) return;
  const unsigned slot = __ldcg(p.slots + blockIdx.y);
  constexpr int kFloats = kHeadSize * kHeadSize / 4;
  if (slot < p.slot_count)
    prefetch_l2(p.state(slot, blockIdx.x * p.group()) + threadIdx.x * kFloats, kFloats * sizeof(float));
}

template <typename T>
__device__ __forceinline__ void recur(const Params& p) {
  __shared__ Shared<T> shared;
  let_next_kernel_start();
  prefetch_states(p);
  wait_for_earlier_kernels();
  const Sequence sequence = p.sequence(blockIdx.y);
  if (sequence.tokens <= 0 || sequence.tokens > p.most_recurrent) return;
  const int key_head = blockIdx.x, first_head = key_head * p.group();
  const int half = threadIdx.x / kHeadSize, channel = threadIdx.x % kHeadSize;
  // The inputs are copied, and the outputs normed, by 16 lanes for each token.
  const int token = threadIdx.x / kNormLanes, column = threadIdx.x % kNormLanes * 8;
  const int row = sequence.first_row + token;
  const bool has_token = token < sequence.tokens;

#pragma unroll 1
  for (int head = first_head; head < first_head + p.group(); ++head) {
#pragma unroll
    for (int part = kQuery; part <= kGate; ++part) {
      if (!has_token || (part < kValue && head > first_head)) continue;
      copy_async_16(shared_address(&shared.projected[token][part][column]),
                    part == kGate ? p.gate.at<T>(row, head * kHeadSize + column)
                                  : p.input.at<T>(row, first_channel(p, part, key_head, head) + column));
    }
    copy_async_commit();
    Channel query_or_key, value;
    if (head == first_head) query_or_key.load(p, sequence, first_channel(p, half, key_head, head) + channel);
    if (half == 0) value.load(p, sequence, first_channel(p, kValue, key_head, head) + channel);
    State state(p.state(sequence.slot, head), sequence.is_new);
    if (half == 1 && channel < sequence.tokens) {
      const float2 gates = load_gates<T>(p, sequence.first_row + channel, head);
      shared.gates[channel] = {gates.x, fast_exp(gates.y)};
    }
    copy_async_wait<0>();
    __syncthreads();
    if (head == first_head) query_or_key.run(shared, half, sequence.tokens);
    if (half == 0) value.run(shared, kValue, sequence.tokens);
    __syncthreads();

#pragma unroll 1
    for (int i = 0; i < sequence.tokens; ++i) state.advance(shared.mixed[i], shared.gates[i]);
    const auto weights = load_floats<8>(p.norm + column);
    state.store();
    __syncthreads();
    const auto result = norm_and_gate(p, load_floats<8>(shared.mixed[token][kValue] + column), weights,
                                      load_elements<8>(shared.projected[token][kGate] + column));
    if (has_token) store_elements(p.out.at<T>(row, head * kHeadSize + column), result);
  }
}

}  // namespace

NK_16_BIT_KERNELS(delta_recurrent, __launch_bounds__(kThreads, 2), recur)

}  // namespace nk::delta_rule
