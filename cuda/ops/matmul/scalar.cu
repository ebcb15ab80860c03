// Products without tensor cores, on factors of any strides: float32, and bfloat16 on sm_75.
//
// A block's 16 x 16 threads compute one tile, or one split of its depth. Each has two runs of four columns,
// in up to two runs of rows. A step of 16 goes from global memory to registers while the previous one is
// multiplied, and then to one of two shared buffers, with the depth outermost.
#include "finish.cuh"

namespace nk::matmul {
namespace {

/// One thread's share in copying up to 64 rows of a factor: one element of every 16th row, for each step.
template <typename T, int Rows>
class RowLoader {
 public:
  __device__ __forceinline__ RowLoader(const Matrices& from, bool transposed, Batch batch, int first_row,
                                       int rows, int first_depth)
      : from_(from) {
    // Neighbouring threads read neighbouring elements.
    const int row = transposed ? threadIdx.x % 16 : threadIdx.x / 16;
    depth_ = transposed ? threadIdx.x / 16 : threadIdx.x % 16;
    source_ = from.at<T>(batch, first_row + row, first_depth + depth_);
    rows_left_ = rows - first_row - row;
    place_ = depth_ * kPortablePitch + row;
  }

  __device__ __forceinline__ void load_next(int depth_left) {
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i)
      values_[i] = depth_ < depth_left && 16 * i < rows_left_ ? float(source_[16 * i * from_.row]) : 0.f;
    source_ += kScalarStepDepth * from_.column;
  }

  __device__ __forceinline__ void store(float* buffer) const {
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) buffer[place_ + 16 * i] = values_[i];
  }

 private:
  const Matrices& from_;
  const T* source_;
  int depth_, rows_left_, place_;
  float values_[Rows / 16];
};

template <typename T, int Rows>
__device__ __forceinline__ void multiply_tile(const PortableParams& p) {
  constexpr int kRuns = Rows > kFinishRows ? 2 : 1, kRunRows = Rows / kRuns / 16;
  constexpr int kFactorFloats = kScalarStepDepth * kPortablePitch;
  static_assert(4 * kFactorFloats * sizeof(float) <= kScalarBytes);
  // A warp covers 4 x 8 threads, so that each of its shared loads is 128 bytes at most.
  const int own_row = (threadIdx.x / 64 * 4 + threadIdx.x / 8 % 4) * kRunRows;
  const int own_column = (threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8) * 4;

  const Output& o = p.output;
  const Tile tile = p.tiles.locate(blockIdx.x / p.splits);
  const StepRange steps(ceil_div(p.depth, kScalarStepDepth), p.splits, blockIdx.x % p.splits);
  const int first = steps.first * kScalarStepDepth;
  RowLoader<T, Rows> x(p.x, p.x_transposed, tile.batch, tile.row, o.rows, first);
  RowLoader<T, kPieceRows> weights[2] = {
      {o.gated ? p.gate : p.weight, p.weight_transposed, tile.batch, tile.column, o.columns, first},
      {p.weight, p.weight_transposed, tile.batch, tile.column + (o.gated ? 0 : kPieceRows), o.columns,
       first}};
  int depth_left = min(p.depth - first, steps.count * kScalarStepDepth);
  const auto load_next = [&] {
    x.load_next(depth_left);
    weights[0].load_next(depth_left);
    weights[1].load_next(depth_left);
    depth_left -= kScalarStepDepth;
  };

  float sums[kRuns][kRunRows][8] = {};
  wait_for_earlier_kernels();
  load_next();
#pragma unroll 1
  for (int step = 0; step < steps.count; ++step) {
    float* const left = reinterpret_cast<float*>(dynamic_shared) + step % 2 * 2 * kFactorFloats;
    float* const right = left + kFactorFloats;
    x.store(left);
    weights[0].store(right);
    weights[1].store(right + kPieceRows);
    load_next();
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kScalarStepDepth; ++k) {
      Floats<4> b[2];
#pragma unroll
      for (int j = 0; j < 2; ++j)
        b[j] = *reinterpret_cast<const Floats<4>*>(right + k * kPortablePitch + j * kPieceRows + own_column);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const auto a = *reinterpret_cast<const Floats<kRunRows>*>(left + k * kPortablePitch +
                                                                  run * kFinishRows + own_row);
#pragma unroll
        for (int i = 0; i < kRunRows * 8; ++i) sums[run][i / 8][i % 8] += a[i / 8] * b[i / 4 % 2][i % 4];
      }
    }
  }
  let_next_kernel_start();

  // The loop above has no registers to spare, so the tile is located anew, in a way that the compiler cannot
  // merge.
  unsigned block = blockIdx.x;
  asm volatile("" : "+r"(block));
  deliver_sums<T, Rows, kScalarThreads>(p, p.tiles.locate(block / p.splits), [&](int, float* target) {
#pragma unroll
    for (int i = 0; i < kRunRows * 2; ++i) {
      const float* four = sums[0][i / 2] + i % 2 * 4;
      *reinterpret_cast<float4*>(target + (own_row + i / 2) * kPortablePitch + i % 2 * kPieceRows +
                                 own_column) = {four[0], four[1], four[2], four[3]};
    }
    // The next part is the other run.
#pragma unroll
    for (int i = 0; i < kRunRows * 8; ++i) sums[0][i / 8][i % 8] = sums[kRuns - 1][i / 8][i % 8];
  });
}

}  // namespace

#define NK_SCALAR(suffix, Type, rows)                                                                \
  NK_TYPED_ENTRY(scalar_matmul, suffix, Type, __launch_bounds__(kScalarThreads, rows == 16 ? 3 : 2), \
                 multiply_tile, rows)
NK_SCALAR(_f32, float, 16)
NK_SCALAR(_f32, float, 64)
NK_SCALAR(_f32, float, 128)
#if __CUDA_ARCH__ < 800
NK_SCALAR(_bf16, BFloat16, 16)
NK_SCALAR(_bf16, BFloat16, 64)
NK_SCALAR(_bf16, BFloat16, 128)
#endif

}  // namespace nk::matmul
