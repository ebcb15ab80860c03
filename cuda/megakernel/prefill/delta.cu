// The chunked form of the gated delta rule, for DeltaNet prefill: 64 tokens at a time, on tensor cores.
//
// Within a chunk, let d_i be the cumulative decay through token i, b_i the write strength (beta), and S the
// state at the chunk's start. Then the updates U, the outputs O and the next state S' are
//   U = T (V - d K S)      T = (I + A)^-1 diag(b),  A_ij = b_i (d_i / d_j) k_i.k_j for j < i
//   O = d Q S + P U        P_ij = (d_i / d_j) q_i.k_j for j <= i
//   S' = d_63 S + K^T (d_63 / d) U
// `prepare_chunk` makes K, Q, T and P for all chunks at once. `scan_chunks` walks the chunks in order, with
// each warp keeping 16 value columns of S in registers, transposed so that every result is the next left
// operand.
#include "kernels.h"
#include "megakernel/ring.cuh"
#include "primitives/transpose.cuh"

namespace nk::megakernel {
namespace {

constexpr int kRowElements = kDeltaHeadSize + kRowPadding;
constexpr int kRowBytes = kRowElements * 2;

/// What the scan needs for one chunk of one head. Each of the three members fills one ring slot.
template <typename T>
struct Packet {
  /// Each row's padding holds the floats d_i and d_63 / d_i.
  T keys[kChunk][kRowElements];
  T queries[kChunk][kRowElements];
  /// T and P, side by side.
  T mixing[kChunk][kRowElements];
};
static_assert(sizeof(Packet<Half>) == kPacketBytes);

/// `DeltaParams` with typed pointers.
template <typename T>
struct DeltaArguments {
  DeltaShape shape;
  int tokens;
  const T* projected;
  /// Holds the values, then the outputs.
  T* mixed;
  float* state;
  const float *constants, *norm;
  Packet<T>* packets;

  __device__ __forceinline__ explicit DeltaArguments(const DeltaParams& p)
      : shape(p.shape),
        tokens(p.tokens),
        projected(static_cast<const T*>(p.projected)),
        mixed(static_cast<T*>(p.mixed)),
        state(p.state),
        constants(p.constants),
        norm(p.norm),
        packets(static_cast<Packet<T>*>(p.packets)) {}

  /// An input of the convolution. Tokens before the first come from the state.
  __device__ __forceinline__ Floats<4> input(int token, int channel) const {
    if (token >= 0)
      return load_elements<4>(projected + int64_t{min(token, tokens - 1)} * shape.rows() + channel);
    const float* past = state + channel * 4 + 3 + token;
    return {past[0], past[4], past[8], past[12]};
  }
};

/// sums (16 x 64) += left (16 x 16 Steps) times the transpose of the 64 rows at `address`. If those rows are
/// lower `Triangular`, their blocks of zeros are skipped.
template <typename T, int Steps, bool Triangular = false>
__device__ __forceinline__ void multiply_transposed(float (&sums)[8][4], const uint32_t (&left)[Steps][4],
                                                    uint32_t address) {
  address += lane_index() % 8 * kRowBytes + lane_index() / 8 * 16;
#pragma unroll
  for (int step = 0; step < Steps; step += 2) {
#pragma unroll
    for (int block = Triangular ? 2 * step : 0; block < 8; ++block) {
      uint32_t right[4];
      load_matrices(right, address + block * 8 * kRowBytes + step * 32);
      mma_16x8x16<T>(sums[block], left[step], right[0], right[1]);
      mma_16x8x16<T>(sums[block], left[step + 1], right[2], right[3]);
    }
  }
}

template <typename T, int Steps>
__device__ __forceinline__ void to_left_operand(uint32_t (&left)[Steps][4],
                                                const float (&sums)[2 * Steps][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i)
    left[i / 4][i % 4] = pack_pair<T>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}

template <typename T>
struct PrepareShared {
  T keys[kChunk][kRowElements];
  union {
    T queries[kChunk][kRowElements];
    /// Column j of A, with row 4m + r at [m / 4][r][m % 4].
    Floats<4> columns[kChunk][kChunk / 4 + 1];
  };
  float log_decays[kChunk], strengths[kChunk];
};
static_assert(sizeof(PrepareShared<Half>) == kPrepareSharedBytes);

/// Applies the causal convolution and SiLU to eight tokens of a head, four channels to a lane, and passes the
/// results to `take`.
template <typename T, typename Take>
__device__ __forceinline__ void convolve(const DeltaArguments<T>& arguments, int first_token, int channel,
                                         Take take) {
  constexpr int kTokens = kChunk / kPrepareWarps;
  Floats<4> taps[4], inputs[kTokens + 3];
#pragma unroll
  for (int i = 0; i < 4; ++i) taps[i] = load_floats<4>(arguments.constants + (channel + i) * 4);
#pragma unroll
  for (int i = 0; i < kTokens + 3; ++i) {
    inputs[i] = arguments.input(i < 3 ? first_token + i - 3 : max(first_token + i - 3, 0), channel);
  }
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
    Floats<4>* window = inputs + token;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      window[0][i] = silu(dot(taps[i], {window[0][i], window[1][i], window[2][i], window[3][i]}));
  }
  take(inputs);
}

/// Computes a chunk's write strengths and cumulative decays, in one warp with two tokens to a lane. Padding
/// tokens get a strength of 0 and no decay, so they leave the state unchanged.
template <typename T>
__device__ __forceinline__ void prepare_gates(const DeltaArguments<T>& arguments, PrepareShared<T>& shared,
                                              Packet<T>& packet, int head) {
  const DeltaShape& shape = arguments.shape;
  const auto constants = load_floats<2>(arguments.constants + 4 * (shape.channels() + head));
  const int row = 2 * lane_index();
  float logs[2] = {};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = blockIdx.x * kChunk + row + i;
    shared.strengths[row + i] = 0;
    if (token >= arguments.tokens) continue;
    const auto gates = load_elements<2>(arguments.projected + int64_t{token} * shape.rows() +
                                        shape.strength_row() + 2 * head);
    shared.strengths[row + i] = sigmoid(gates[0]);
    logs[i] = log_decay(gates[1], constants[0], constants[1]);
  }
  float through = logs[0] + logs[1];
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, through, step);
    if (lane_index() >= step) through += earlier;
  }
  const float whole = __shfl_sync(kAllLanes, through, kWarpSize - 1);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float own = shared.log_decays[row + i] = i ? through : through - logs[1];
    *reinterpret_cast<Floats<4>*>(&packet.keys[row + i][kDeltaHeadSize]) = {fast_exp(own),
                                                                            fast_exp(whole - own)};
  }
}

/// Solves for T by forward substitution. Four lanes share a column of T, and lane r has the rows 4m + r.
template <typename T>
__device__ __forceinline__ void solve(const PrepareShared<T>& shared, Packet<T>& packet) {
  const int column = threadIdx.x / 4, residue = threadIdx.x % 4;
  float rows[kChunk / 4];
#pragma unroll
  for (int m = 0; m < kChunk / 4; ++m) rows[m] = 4 * m + residue == column ? shared.strengths[column] : 0;
  // T is lower triangular, so this warp's eight columns are zero above row `first`.
  const int first = warp_index() * 8;
#pragma unroll
  for (int eighth = 0; eighth < kChunk; eighth += 8) {
    if (eighth < first) continue;
#pragma unroll
    for (int j = eighth; j < eighth + 8; ++j) {
      const float known = __shfl_sync(kAllLanes, rows[j / 4], j % 4, 4);
#pragma unroll
      for (int quarter = j / 16; quarter < 4; ++quarter) {
        const Floats<4> factors = shared.columns[j][quarter * 4 + residue];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (quarter * 4 + i >= j / 4) rows[quarter * 4 + i] -= factors[i] * known;
        }
      }
    }
  }
#pragma unroll
  for (int m = 0; m < kChunk / 4; ++m) packet.mixing[4 * m + residue][column] = T(rows[m]);
}

/// A block takes one chunk of one value head.
template <typename T>
__device__ __forceinline__ void prepare_chunk(const DeltaParams& p) {
  const DeltaArguments<T> arguments(p);
  constexpr int kTokens = kChunk / kPrepareWarps;
  follow_earlier_kernels();
  const DeltaShape& shape = arguments.shape;
  auto& shared = shared_at<PrepareShared<T>>(shared_base());
  const int head = blockIdx.y, warp = warp_index(), lane = lane_index();
  Packet<T>& packet = arguments.packets[head * gridDim.x + blockIdx.x];
  if (warp == 0) prepare_gates(arguments, shared, packet, head);

  const int first_row = warp * kTokens, first_token = blockIdx.x * kChunk + first_row;
  const int key_head = head / (shape.value_heads / shape.key_heads);
#pragma unroll 1
  for (int part = 0; part < 3; ++part) {
    const int channel = (part * shape.key_heads + (part < 2 ? key_head : head)) * kDeltaHeadSize + lane * 4;
    convolve(arguments, first_token, channel, [&](const Floats<4>* results) {
      if (part == 2) {
        T* values = arguments.mixed + int64_t{first_token} * shape.width() + head * kDeltaHeadSize + lane * 4;
#pragma unroll
        for (int i = 0; i < kTokens; ++i) {
          if (first_token + i < arguments.tokens) store_elements(values + i * shape.width(), results[i]);
        }
        return;
      }
      float squares[kTokens];
#pragma unroll
      for (int i = 0; i < kTokens; ++i) squares[i] = dot(results[i], results[i]);
      warp_sums(squares);
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        const Floats<4> unit = results[i] * inverse_length(squares[i]);
        store_elements(&(part ? shared.keys : shared.queries)[first_row + i][lane * 4], unit);
        store_elements(&(part ? packet.keys : packet.queries)[first_row + i][lane * 4], unit);
      }
    });
  }
  __syncthreads();

  // Half the warps make A, and half make P.
  const bool makes_p = warp >= 4;
  const int block_row = warp % 4 * 16;
  uint32_t left[8][4];
#pragma unroll
  for (int step = 0; step < 8; ++step) {
    load_matrices(left[step],
                  shared_address(&(makes_p ? shared.queries
                                           : shared.keys)[block_row + lane % 16][step * 16 + lane / 16 * 8]));
  }
  float products[8][4] = {};
  multiply_transposed<T>(products, left, shared_address(shared.keys));
  __syncthreads();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = block_row + half * 8 + lane / 4;
    const float own_log = shared.log_decays[i], strength = shared.strengths[i];
#pragma unroll
    for (int block = 0; block < 8; ++block) {
      const int j = block * 8 + lane % 4 * 2;
      Floats<2> pair;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const float decayed = products[block][half * 2 + k] * fast_exp(own_log - shared.log_decays[j + k]);
        pair[k] = j + k < i + makes_p ? decayed : 0;
        if (!makes_p) shared.columns[j + k][i / 16 * 4 + i % 4][i / 4 % 4] = strength * pair[k];
      }
      if (makes_p) store_elements(&packet.mixing[i][kChunk + j], pair);
    }
  }
  __syncthreads();
  solve(shared, packet);
}

/// One warp's scan over the chunks, for 16 value columns of one head. The accumulators are transposed: their
/// rows are those value columns.
template <typename T>
class Scan {
 public:
  __device__ __forceinline__ Scan(const DeltaArguments<T>& arguments, int column)
      : arguments_(arguments), column_(column) {}

  __device__ __forceinline__ void run(Ring ring) {
    const int lane = lane_index();
    float* stored = arguments_.state + arguments_.shape.channels() * 4 +
                    (column_ + lane / 4) * kDeltaHeadSize + lane % 4 * 2;
    const auto for_pairs = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        visit(*reinterpret_cast<float2*>(stored + i % 2 * 8 * kDeltaHeadSize + i / 2 * 8),
              state_[i / 2] + i % 2 * 2);
      }
    };
    for_pairs([](float2 pair, float* own) { own[0] = pair.x, own[1] = pair.y; });
    load_values(0);
#pragma unroll 1
    for (int first = 0; first < arguments_.tokens; first += kChunk) step(ring, first);
    for_pairs([](float2& pair, const float* own) { pair = {own[0], own[1]}; });
  }

 private:
  /// Calls `visit(block, half, word, exists)` for each of this lane's words of a chunk's values. `exists` is
  /// false past the last token.
  template <typename Visit>
  __device__ __forceinline__ void for_own_words(int first, Visit visit) {
    const int token = first + lane_index() / 4, width = arguments_.shape.width();
    T* address = arguments_.mixed + int64_t{token} * width + column_ + lane_index() % 4 * 2;
#pragma unroll
    for (int block = 0; block < 8; ++block, address += 8 * width) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        visit(block, half, reinterpret_cast<uint32_t*>(address + half * 8),
              token + block * 8 < arguments_.tokens);
      }
    }
  }

  __device__ __forceinline__ void load_values(int first) {
    for_own_words(first, [&](int block, int half, const uint32_t* word, bool exists) {
      values_[block][half] = exists ? *word : 0;
    });
  }

  /// d_i and d_63 / d_i for this lane's `k`th token of a block.
  __device__ __forceinline__ static float2 decays(uint32_t keys, int block, int k) {
    return shared_at<float2>(keys + (block * 8 + lane_index() % 4 * 2 + k) * kRowBytes + kDeltaHeadSize * 2);
  }

  __device__ __forceinline__ void step(Ring& ring, int first) {
    uint32_t state[8][4], tokens[4][4];
    to_left_operand<T>(state, state_);
    float written[8][4] = {}, outputs[8][4] = {};
    const uint32_t keys = ring.acquire();
    multiply_transposed<T>(written, state, keys);
    const uint32_t queries = ring.acquire();
    multiply_transposed<T>(outputs, state, queries);
    Ring::release(queries);
#pragma unroll
    for (int block = 0; block < 8; ++block) {
      const float decay[] = {decays(keys, block, 0).x, decays(keys, block, 1).x};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 value = unpack_pair<T>(transpose_matrix(values_[block][half]));
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          written[block][2 * half + k] = (k ? value.y : value.x) - decay[k] * written[block][2 * half + k];
          outputs[block][2 * half + k] *= decay[k];
        }
      }
    }
    load_values(first + kChunk);

    const uint32_t mixing = ring.acquire();
    to_left_operand<T>(tokens, written);
#pragma unroll
    for (int i = 0; i < 32; ++i) written[i / 4][i % 4] = 0;
    multiply_transposed<T, 4, true>(written, tokens, mixing);
    to_left_operand<T>(tokens, written);
    multiply_transposed<T, 4, true>(outputs, tokens, mixing + kChunk * 2);
    Ring::release(mixing);

#pragma unroll
    for (int i = 0; i < 32; ++i) written[i / 4][i % 4] *= decays(keys, i / 4, i % 2).y;
    to_left_operand<T>(tokens, written);
    advance_state(keys, tokens);
    Ring::release(keys);
    for_own_words(first, [&](int block, int half, uint32_t* word, bool exists) {
      const uint32_t pair =
          transpose_matrix(pack_pair<T>(outputs[block][2 * half], outputs[block][2 * half + 1]));
      if (exists) *word = pair;
    });
  }

  __device__ __forceinline__ void advance_state(uint32_t keys, const uint32_t (&written)[4][4]) {
    const float decay = shared_at<float>(keys + (kChunk - 1) * kRowBytes + kDeltaHeadSize * 2);
#pragma unroll
    for (int i = 0; i < 64; ++i) state_[i / 4][i % 4] *= decay;
    const uint32_t address = keys + lane_index() % 16 * kRowBytes + lane_index() / 16 * 16;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
      for (int block = 0; block < 16; block += 2) {
        uint32_t right[4];
        load_matrices_transposed(right, address + step * 16 * kRowBytes + block * 16);
        mma_16x8x16<T>(state_[block], written[step], right[0], right[1]);
        mma_16x8x16<T>(state_[block + 1], written[step], right[2], right[3]);
      }
    }
  }

  const DeltaArguments<T>& arguments_;
  const int column_;
  float state_[16][4];
  uint32_t values_[8][2];
};

template <typename T>
__device__ __forceinline__ void scan_chunks(const DeltaParams& p) {
  const DeltaArguments<T> arguments(p);
  const Ring ring(shared_base(), p.slots);
  ring.init(kScanWarps);
  __syncthreads();
  follow_earlier_kernels();
  const int warp = warp_index(), column = blockIdx.x * kScanColumns;
  if (warp < kScanWarps) {
    Scan<T>(arguments, column + warp * 16).run(ring);
  } else if (RingWriter::active()) {
    RingWriter writer(ring);
    const int chunks = ceil_div(arguments.tokens, kChunk);
    const char* pieces = reinterpret_cast<const char*>(arguments.packets + column / kDeltaHeadSize * chunks);
    for (int i = 0; i < 3 * chunks; ++i)
      writer.push(pieces + int64_t{i} * kSlotBytes, kSlotBytes, p.slots, false);
    writer.settle();
  }
}

/// Applies the output norm and gate, with a block for each token and 16 lanes to a head. Extra blocks at the
/// end of the grid save the convolution's last three inputs in the state.
template <typename T>
__device__ __forceinline__ void finish_token(const DeltaParams& p) {
  const DeltaArguments<T> arguments(p);
  follow_earlier_kernels();
  const DeltaShape& shape = arguments.shape;
  if (blockIdx.x >= arguments.tokens) {
    const int channel = ((blockIdx.x - arguments.tokens) * kFinishThreads + threadIdx.x) * 4;
    if (channel >= shape.channels()) return;
    Floats<4> last[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) last[i] = arguments.input(arguments.tokens - 3 + i, channel);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      reinterpret_cast<Floats<4>*>(arguments.state)[channel + i] = {last[0][i], last[1][i], last[2][i]};
    return;
  }
  const auto weights = load_floats<8>(arguments.norm + threadIdx.x % 16 * 8);
  for (int first = 0; first < shape.width(); first += kFinishThreads * 8) {
    const int column = first + threadIdx.x * 8, clamped = min(column, shape.width() - 8);
    T* address = arguments.mixed + int64_t{blockIdx.x} * shape.width() + clamped;
    auto values = load_elements<8>(address);
    const auto gates = load_elements<8>(arguments.projected + int64_t{blockIdx.x} * shape.rows() +
                                        shape.channels() + clamped);
    values = values * weights * inverse_rms(warp_sum<16>(dot(values, values)), shape.norm);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] *= silu(gates[i]);
    if (column == clamped) store_elements(address, values);
  }
}

}  // namespace

NK_16_BIT_KERNELS(delta_prepare, __launch_bounds__(kPrepareWarps* kWarpSize, 2), prepare_chunk)
NK_16_BIT_KERNELS(delta_scan, __launch_bounds__(scan_threads(kArchitecture), 1), scan_chunks)
NK_16_BIT_KERNELS(delta_finish, , finish_token)

}  // namespace nk::megakernel
