// The first kernel of the chunked form (see chunks.cuh). A block takes one chunk of one value head.
#include "chunks.cuh"

namespace nk::delta_rule {
namespace {

constexpr int kWarpTokens = kChunk / (kThreads / kWarpSize);

struct alignas(128) Shared {
  union {
    uint8_t keys[kTileBytes];
    uint8_t mixing[kTileBytes];
  };
  union {
    uint8_t queries[kTileBytes];
    /// Column j of A, with row 4m + r at [m / 4][r][m % 4].
    Floats<4> columns[kChunk][kChunk / 4 + 1];
  };
  float log_decays[kChunk], betas[kChunk];
};

template <typename T>
__device__ __forceinline__ T* element_at(uint8_t* tile, int row, int column) {
  return reinterpret_cast<T*>(tile + swizzled_offset<kChunk>(row, column / kChunkColumns)) +
         column % kChunkColumns;
}

template <typename T>
class Preparation {
 public:
  __device__ __forceinline__ Preparation(const Params& p, Shared& shared, const ChunkedSequence& sequence)
      : p_(p),
        shared_(shared),
        sequence_(sequence),
        head_(blockIdx.x),
        first_token_((blockIdx.y - sequence.first_chunk) * kChunk),
        packet_(sequence.packet(p, blockIdx.y - sequence.first_chunk, head_)) {}

  __device__ __forceinline__ void run() {
    prefetch_inputs();
    if (warp_index() == 0) accumulate_decays();
#pragma unroll 1
    for (int part = 0; part < 3; ++part) convolve(part);
    __syncthreads();
    multiply_by_keys();
    __syncthreads();
    solve();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTileBytes / 16; i += kThreads) {
      reinterpret_cast<uint4*>(packet_.mixing)[i + threadIdx.x] =
          reinterpret_cast<const uint4*>(shared_.mixing)[i + threadIdx.x];
    }
  }

 private:
  __device__ __forceinline__ int channel_of(int part) const {
    return first_channel(p_, part, head_ / p_.group(), head_);
  }

  /// The keys and values are convolved after the queries, so their loads would else start late.
  __device__ __forceinline__ void prefetch_inputs() const {
    const int token = min(first_token_ + int(threadIdx.x / 4), sequence_.tokens - 1);
    prefetch_l2(p_.input.at<T>(sequence_.first_row + token,
                               channel_of(1 + threadIdx.x / 2 % 2) + threadIdx.x % 2 * kPanelColumns));
  }

  /// Computes the betas and the cumulative decays, with two tokens to a lane. Padding tokens get a beta of 0
  /// and no decay, so they leave the state unchanged.
  __device__ __forceinline__ void accumulate_decays() {
    const int row = 2 * lane_index();
    float logs[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = first_token_ + row + i;
      const float2 gates = load_gates<T>(p_, sequence_.first_row + min(token, sequence_.tokens - 1), head_);
      shared_.betas[row + i] = token < sequence_.tokens ? gates.x : 0;
      logs[i] = token < sequence_.tokens ? gates.y : 0;
    }
    const float through = warp_running_sum(logs[0] + logs[1]);
    const float whole = __shfl_sync(kAllLanes, through, kWarpSize - 1);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float own = shared_.log_decays[row + i] = i ? through : through - logs[1];
      packet_.decays[row + i] = fast_exp(own);
      packet_.remaining_decays[row + i] = fast_exp(whole - own);
    }
  }

  /// Makes the queries (part 0), keys (1) or values (2): eight tokens to a warp, and four channels to a lane.
  __device__ __forceinline__ void convolve(int part) {
    const int first_row = warp_index() * kWarpTokens, first = first_token_ + first_row;
    const int column = lane_index() * 4, channel = channel_of(part) + column;
    Floats<4> filters[4], rows[kWarpTokens + kTaps - 1];
#pragma unroll
    for (int i = 0; i < 4; ++i) filters[i] = load_floats<kTaps>(p_.filters + (channel + i) * kTaps);
#pragma unroll
    for (int i = kWarpTokens + kTaps - 2; i >= 0; --i) {
      const int token = first + i - (kTaps - 1);
      // The bound tells the compiler which tokens cannot come from the history.
      rows[i] = load_input<T>(p_, sequence_, i < kTaps - 1 ? token : max(token, 0), channel);
    }
#pragma unroll
    for (int token = 0; token < kWarpTokens; ++token) {
      Floats<4>* window = rows + token;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        window[0][i] = silu(dot(filters[i], {window[0][i], window[1][i], window[2][i], window[3][i]}));
    }
    if (part == 2) {
#pragma unroll
      for (int i = 0; i < kWarpTokens; ++i) {
        if (first + i < sequence_.tokens)
          store_elements(p_.out.at<T>(sequence_.first_row + first + i, head_ * kHeadSize + column), rows[i]);
      }
      return;
    }
    float squares[kWarpTokens];
#pragma unroll
    for (int i = 0; i < kWarpTokens; ++i) squares[i] = dot(rows[i], rows[i]);
    warp_sums(squares);
#pragma unroll
    for (int i = 0; i < kWarpTokens; ++i) {
      const Floats<4> unit = rows[i] * inverse_length(squares[i]);
      store_elements(element_at<T>(part ? shared_.keys : shared_.queries, first_row + i, column), unit);
      store_elements(element_at<T>(part ? packet_.keys : packet_.queries, first_row + i, column), unit);
    }
  }

  /// Half the warps make A, and half make P.
  __device__ __forceinline__ void multiply_by_keys() {
    const int lane = lane_index(), first_row = warp_index() % 4 * 16;
    const bool makes_p = warp_index() >= 4;
    uint32_t left[8][4];
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      load_matrices(left[step], shared_address(makes_p ? shared_.queries : shared_.keys) +
                                    swizzled_offset<kChunk>(first_row + lane % 16, 2 * step + lane / 16));
    }
    float products[32] = {};
    multiply_transposed<T>(products, reinterpret_cast<uint32_t (&)[32]>(left), shared_address(shared_.keys));
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = first_row + half * 8 + lane / 4;
      const float own_log = shared_.log_decays[i], beta = shared_.betas[i];
#pragma unroll
      for (int block = 0; block < 8; ++block) {
        const int j = block * 8 + lane % 4 * 2;
        Floats<2> pair;
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const float decayed =
              products[4 * block + 2 * half + k] * fast_exp(own_log - shared_.log_decays[j + k]);
          pair[k] = j + k < i + makes_p ? decayed : 0;
          if (!makes_p) shared_.columns[j + k][i / 16 * 4 + i % 4][i / 4 % 4] = beta * pair[k];
        }
        if (makes_p) store_elements(element_at<T>(shared_.mixing, i, kChunk + j), pair);
      }
    }
  }

  /// Solves for T by forward substitution. Four lanes share a column of T, and lane r has the rows 4m + r.
  __device__ __forceinline__ void solve() {
    const int column = threadIdx.x / 4, residue = threadIdx.x % 4;
    float rows[kChunk / 4];
#pragma unroll
    for (int m = 0; m < kChunk / 4; ++m) rows[m] = 4 * m + residue == column ? shared_.betas[column] : 0;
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
          const Floats<4> factors = shared_.columns[j][quarter * 4 + residue];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (quarter * 4 + i >= j / 4) rows[quarter * 4 + i] -= factors[i] * known;
          }
        }
      }
    }
#pragma unroll
    for (int m = 0; m < kChunk / 4; ++m) *element_at<T>(shared_.mixing, 4 * m + residue, column) = T(rows[m]);
  }

  const Params& p_;
  Shared& shared_;
  const Sequence sequence_;
  const int head_, first_token_;
  Packet& packet_;
};

template <typename T>
__device__ __forceinline__ void prepare_chunk(const Params& p) {
  __shared__ Shared shared;
  follow_earlier_kernels();
  const ChunkedSequence sequence = sequence_of_block(p);
  if (sequence.tokens > 0) Preparation<T>(p, shared, sequence).run();
}

}  // namespace

NK_16_BIT_KERNELS(prepare_delta_chunks, __launch_bounds__(kThreads, 2), prepare_chunk)

}  // namespace nk::delta_rule
