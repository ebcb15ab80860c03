// 16-bit products on the tensor cores of every GPU from sm_75.
//
// A block of four warps computes one tile, or one split of its depth. All threads copy steps into a ring of
// stages with cp.async, a piece between each two rounds of mma, and one barrier for each step orders the
// ring.
#include "finish.cuh"
#include "primitives/mma.cuh"

namespace nk::matmul {
namespace {

/// One thread's share in copying `Rows` rows of a factor, step after step: a 16-byte chunk of every 16th
/// line.
template <int Rows>
class PieceLoader {
 public:
  __device__ __forceinline__ PieceLoader(const Matrices& from, bool transposed, Batch batch, int row,
                                         int rows, int first_depth, int end_depth) {
    const int line = threadIdx.x / 8, chunk = threadIdx.x % 8 * kChunkColumns;
    row += transposed ? chunk : line;
    first_depth += transposed ? line : chunk;
    source_ = from.at<uint16_t>(batch, row, first_depth);
    rows_left_ = rows - row;
    depth_left_ = end_depth - first_depth;
    line_stride_ = kLinesAtOnce * (transposed ? from.column : from.row);
  }

  /// What lies outside the factor, or past the last step, becomes zeros. Planning ensures whole chunks.
  template <bool Transposed>
  __device__ __forceinline__ void load_next(uint32_t piece) {
    const int lines_left = min(rows_left_, depth_left_) <= 0 ? 0 : Transposed ? depth_left_ : rows_left_;
    const uint32_t target = piece + swizzled_offset<kPieceRows>(threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
    for (int i = 0; i < Rows / kLinesAtOnce; ++i) {
      copy_async_16(target + i * kLinesAtOnce * kPanelRowBytes, source_ + i * line_stride_,
                    i * kLinesAtOnce < lines_left);
    }
    source_ += Transposed ? kStepDepth / kLinesAtOnce * line_stride_ : kStepDepth;
    depth_left_ -= kStepDepth;
  }

 private:
  static constexpr int kLinesAtOnce = kMmaThreads / 8;
  const uint16_t* source_;
  int64_t line_stride_;
  int rows_left_, depth_left_;
};

/// Loads 16 rows by 16 of depth as four 8 x 8 matrices, in the order that mma wants of a left or right
/// operand.
template <bool Transposed, bool Left>
__device__ __forceinline__ void load_fragment(uint32_t (&words)[4], uint32_t piece, int row, int round) {
  const int lane = lane_index();
  const int row_half = Left ? lane / 8 % 2 : lane / 16, depth_half = Left ? lane / 16 : lane / 8 % 2;
  if constexpr (Transposed) {
    const uint32_t offset = swizzled_offset<kPieceRows>(depth_half * 8 + lane % 8, (row / 8 + row_half) & 7);
    load_matrices_transposed(words, piece + offset + round * 16 * kPanelRowBytes);
  } else {
    const uint32_t offset = swizzled_offset<kPieceRows>(row_half * 8 + lane % 8, 2 * round + depth_half);
    load_matrices(words, piece + offset + row * kPanelRowBytes);
  }
}

template <typename T, int Rows>
__device__ __forceinline__ void multiply_tile(const PortableParams& p) {
  constexpr int kStages = mma_stages(kArchitecture, Rows), kStageBytes = stage_bytes(Rows, kPortableColumns);
  constexpr int kRounds = kStepDepth / 16, kXPieceRows = Rows < kPieceRows ? Rows : kPieceRows;
  // The warps lie in a row for the smallest tile, and otherwise in a square. Each has blocks of 16 x 16.
  constexpr int kWarpsAcross = Rows == 16 ? 4 : 2;
  constexpr int kDown = Rows * kWarpsAcross / 4 / 16, kAcross = kPortableColumns / kWarpsAcross / 16;
  const int warp_row = warp_index() / kWarpsAcross * kDown * 16,
            warp_column = warp_index() % kWarpsAcross * kAcross * 16;

  const Output& o = p.output;
  const Tile tile = p.tiles.locate(blockIdx.x / p.splits);
  const StepRange steps(ceil_div(p.depth, kStepDepth), p.splits, blockIdx.x % p.splits);
  const int first = steps.first * kStepDepth, end = min(p.depth, first + steps.count * kStepDepth);
  PieceLoader<kPieceRows> weights[2] = {
      {o.gated ? p.gate : p.weight, p.weight_transposed, tile.batch, tile.column, o.columns, first, end},
      {p.weight, p.weight_transposed, tile.batch, tile.column + (o.gated ? 0 : kPieceRows), o.columns, first,
       end}};
  PieceLoader<kXPieceRows> x[2] = {
      {p.x, p.x_transposed, tile.batch, tile.row, o.rows, first, end},
      {p.x, p.x_transposed, tile.batch, tile.row + kPieceRows, o.rows, first, end}};
  const uint32_t base = shared_base();
  const uint32_t own_weights = warp_column / kPieceRows * kPieceBytes,
                 own_x = (2 + warp_row / kPieceRows) * kPieceBytes;
  float sums[kDown][kAcross][8] = {};
  wait_for_earlier_kernels();

  with_constants(Rows >= kPieceRows && p.x_transposed, p.weight_transposed,
                 [&]<bool XTransposed, bool WeightTransposed>() {
                   const auto load_piece = [&](uint32_t stage, int piece) {
                     if (piece < 2) {
                       weights[piece].template load_next<WeightTransposed>(stage + piece * kPieceBytes);
                     } else if ((piece - 2) * kPieceRows < Rows) {
                       x[piece - 2].template load_next<XTransposed>(stage + piece * kPieceBytes);
                     }
                   };
                   uint32_t left[2][kDown][4], right[2][kAcross][4];
                   const auto load_fragments = [&](uint32_t stage, int round) {
#pragma unroll
                     for (int i = 0; i < kDown; ++i)
                       load_fragment<XTransposed, true>(left[round % 2][i], stage + own_x,
                                                        warp_row % kPieceRows + 16 * i, round);
#pragma unroll
                     for (int j = 0; j < kAcross; ++j)
                       load_fragment<WeightTransposed, false>(right[round % 2][j], stage + own_weights,
                                                              warp_column % kPieceRows + 16 * j, round);
                   };

#pragma unroll 1
                   for (int stage = 0; stage < kStages - 1; ++stage) {
#pragma unroll
                     for (int piece = 0; piece < 4; ++piece) load_piece(base + stage * kStageBytes, piece);
                     copy_async_commit();
                   }
                   uint32_t reading = base, filling = base + (kStages - 1) * kStageBytes;
                   copy_async_wait<kStages - 2>();
                   __syncthreads();
                   load_fragments(reading, 0);
#pragma unroll 1
                   for (int step = 0; step < steps.count; ++step) {
#pragma unroll
                     for (int round = 0; round < kRounds; ++round) {
                       if (round == kRounds - 1) {
                         // This step's last fragments are in registers, so its stage is free once all warps
                         // are here.
                         copy_async_commit();
                         copy_async_wait<kStages - 2>();
                         __syncthreads();
                         filling = reading;
                         reading =
                             reading == base + (kStages - 1) * kStageBytes ? base : reading + kStageBytes;
                       }
                       load_fragments(reading, (round + 1) % kRounds);
                       if (round < kRounds - 1) load_piece(filling, round);
                       if (round == kRounds - 2) load_piece(filling, round + 1);
#pragma unroll
                       for (int i = 0; i < kDown; ++i) {
#pragma unroll
                         for (int j = 0; j < kAcross; ++j) {
                           const uint32_t* b = right[round % 2][j];
                           mma_16x8x16<T>(sums[i][j], left[round % 2][i], b[0], b[1]);
                           mma_16x8x16<T>(sums[i][j] + 4, left[round % 2][i], b[2], b[3]);
                         }
                       }
                     }
                   }
                 });
  copy_async_wait<0>();
  let_next_kernel_start();

  deliver_sums<T, Rows, kMmaThreads>(p, tile, [&](int part, float* target) {
    if (warp_row / kFinishRows != part) return;
    target +=
        (warp_row % kFinishRows + lane_index() / 4) * kPortablePitch + warp_column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross * 4; ++j) {
        const float* pair = sums[i][j / 4] + j % 4 * 2;
        *reinterpret_cast<float2*>(target + (16 * i + j % 2 * 8) * kPortablePitch + j / 2 * 8) = {pair[0],
                                                                                                  pair[1]};
      }
    }
  });
}

}  // namespace

NK_16_BIT_KERNELS(mma_matmul, __launch_bounds__(kMmaThreads, 2), multiply_tile, 16)
NK_16_BIT_KERNELS(mma_matmul, __launch_bounds__(kMmaThreads, 2), multiply_tile, 64)
NK_16_BIT_KERNELS(mma_matmul, __launch_bounds__(kMmaThreads, 2), multiply_tile, 128)

}  // namespace nk::matmul
