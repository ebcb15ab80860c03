// The last kernel of the chunked form (see chunks.cuh). A block applies the output's norm and gate to one
// chunk of one value head. That of a sequence's first chunk also saves the convolution's history.
#include "chunks.cuh"

namespace nk::delta_rule {
namespace {

/// A warp each for the head's values and, if it is the first head to use them, its queries and keys.
template <typename T>
__device__ __forceinline__ void save_history(const Params& p, const Sequence& sequence, int head) {
  const int part = warp_index();
  if (part > 2 || (part < 2 && head % p.group() != 0)) return;
  const int channel = first_channel(p, part, head / p.group(), head) + lane_index() * 4;
  Floats<4> last[kTaps - 1];
#pragma unroll
  for (int i = 0; i < kTaps - 1; ++i)
    last[i] = load_input<T>(p, sequence, sequence.tokens - (kTaps - 1) + i, channel);
  auto* stored = reinterpret_cast<Floats<kTaps>*>(p.history(sequence.slot, channel));
#pragma unroll
  for (int i = 0; i < 4; ++i) stored[i] = {last[0][i], last[1][i], last[2][i]};
}

template <typename T>
__device__ __forceinline__ void finish_chunk(const Params& p) {
  constexpr int kPassTokens = kThreads / kNormLanes, kPasses = kChunk / kPassTokens;
  follow_earlier_kernels();
  const ChunkedSequence sequence = sequence_of_block(p);
  if (sequence.tokens == 0) return;
  const int head = blockIdx.x, chunk = blockIdx.y - sequence.first_chunk;
  const int first = chunk * kChunk + threadIdx.x / kNormLanes, own_column = threadIdx.x % kNormLanes * 8;
  const int column = head * kHeadSize + own_column;
  const auto weights = load_floats<8>(p.norm + own_column);
  Run<T, 8> values[kPasses], gates[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int row = sequence.first_row + min(first + pass * kPassTokens, sequence.tokens - 1);
    values[pass] = *reinterpret_cast<const Run<T, 8>*>(p.out.at<T>(row, column));
    gates[pass] = *reinterpret_cast<const Run<T, 8>*>(p.gate.at<T>(row, column));
  }
  if (chunk == 0) save_history<T>(p, sequence, head);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int token = first + pass * kPassTokens;
    const auto result = norm_and_gate(p, load_elements<8>(values[pass].values), weights,
                                      load_elements<8>(gates[pass].values));
    if (token < sequence.tokens) store_elements(p.out.at<T>(sequence.first_row + token, column), result);
  }
}

}  // namespace

NK_16_BIT_KERNELS(finish_delta_chunks, __launch_bounds__(kThreads), finish_chunk)

}  // namespace nk::delta_rule
