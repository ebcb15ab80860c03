// What the two Hopper kernels share: a ring of stages that one thread fills through TMA, and the wgmma loop
// that empties it.
#pragma once

#include "finish.cuh"
#include "primitives/cluster.cuh"
#include "primitives/tma.cuh"
#include "primitives/wgmma.cuh"

namespace nk::matmul {

/// One thread's position in the ring. A stage is `full` when its bytes have arrived, and `empty` when every
/// warp that reads it has.
class Ring {
 public:
  __device__ __forceinline__ Ring(int stages, int bytes_each)
      : base_(shared_base()), stages_(stages), bytes_(bytes_each) {}

  /// All threads call this, and then synchronise.
  __device__ __forceinline__ void init(int readers, int loaders = 1) const {
    if (threadIdx.x >= stages_) return;
    full(threadIdx.x).init(loaders);
    empty(threadIdx.x).init(readers);
    fence_barrier_init();
  }

  __device__ __forceinline__ Barrier& full(int stage) const { return shared_at<Barrier>(base_ + stage * 8); }
  __device__ __forceinline__ Barrier& empty(int stage) const { return full(kMaxStages + stage); }
  __device__ __forceinline__ int stage() const { return stage_; }
  __device__ __forceinline__ uint32_t address() const { return base_ + kBarrierBytes + stage_ * bytes_; }
  /// The shared memory after the last stage.
  __device__ __forceinline__ uint32_t end() const { return base_ + kBarrierBytes + stages_ * bytes_; }

  /// Unlike `Barrier::wait`, this never traps: a trap makes ptxas ignore `claim_registers`, and spill.
  __device__ __forceinline__ void wait_until_full() const {
    asm volatile(
        "{\n.reg .pred done;\nRETRY:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra "
        "RETRY;\n}" ::"r"(shared_address(&full(stage_))),
        "r"(parity_)
        : "memory");
  }

  /// Waits for the stage, and gives the barrier to which its loads must deliver `bytes`.
  __device__ __forceinline__ Barrier& begin_filling(int bytes) const {
    empty(stage_).wait(parity_ ^ 1);
    full(stage_).arrive_expecting(bytes);
    return full(stage_);
  }

  /// Has the loader wait until every stage has been read.
  __device__ __forceinline__ void drain() {
#pragma unroll 1
    for (int i = 0; i < stages_; ++i, advance()) empty(stage_).wait(parity_ ^ 1);
  }

  __device__ __forceinline__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  const uint32_t base_;
  const int stages_, bytes_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

/// The tensor-map coordinates of a factor's pieces, step after step. One thread issues all of a block's
/// loads, so its loop must do next to no arithmetic.
class Cursor {
 public:
  __device__ __forceinline__ Cursor(const MapAxes& axes, Batch batch, int row, int step)
      : at_{axes.transposed ? row : 0, axes.transposed ? 0 : row, axes.inner_batch ? batch.inner : 0,
            axes.outer_batch ? batch.outer : 0},
        to_next_piece_(axes.transposed ? int2{kPieceRows, 0} : int2{0, kPieceRows}),
        to_next_step_(axes.panels > 1   ? int3{0, 0, axes.panels}
                      : axes.transposed ? int3{0, kStepDepth, 0}
                                        : int3{kStepDepth, 0, 0}) {
    advance(step);
  }

  __device__ __forceinline__ int4 piece(int index) const {
    return {at_.x + index * to_next_piece_.x, at_.y + index * to_next_piece_.y, at_.z, at_.w};
  }

  __device__ __forceinline__ void advance(int steps = 1) {
    at_.x += steps * to_next_step_.x, at_.y += steps * to_next_step_.y, at_.z += steps * to_next_step_.z;
  }

 private:
  int4 at_;
  int2 to_next_piece_;
  int3 to_next_step_;
};

__device__ __forceinline__ void prefetch_tensor_maps(const HopperParams& p) {
  prefetch_tensor_map(p.x);
  prefetch_tensor_map(p.weight);
  if (p.output.gated) prefetch_tensor_map(p.gate);
}

/// Where a factor lies in each stage.
struct StagedFactor {
  uint32_t offset;
  bool transposed;
  /// From one panel of a step to the next.
  uint32_t panel_bytes = 0;
};

/// Has a warpgroup set `sums` to the product of one piece of `left` and `2 * Count` rows of `right`, over one
/// step or more. `release(stage)` tells the loader that this warp has read a stage.
template <typename T, int Count, typename Release>
__device__ __forceinline__ void multiply_steps(float (&sums)[Count], Ring& ring, int steps, int panels,
                                               StagedFactor left, StagedFactor right, Release release) {
  // Only whole pieces can be transposed.
  constexpr bool kRightIsWhole = 2 * Count % kPieceRows == 0;
  with_constants(
      left.transposed, kRightIsWhole && right.transposed, [&]<bool LeftTransposed, bool RightTransposed>() {
        int previous = 0, step = 0, panel = 0;
        pin_registers(sums);
    // One loop, since ptxas would wait for all products at the end of an inner one.
#pragma unroll 1
        do {
          const WgmmaTile<kPieceRows> a(ring.address() + left.offset + panel * left.panel_bytes),
              b(ring.address() + right.offset + panel * right.panel_bytes);
          if (panel == 0) ring.wait_until_full();
          wgmma_fence();
#pragma unroll
          for (int i = 0; i < kStepDepth / 16; ++i) {
            wgmma<T, RightTransposed, LeftTransposed>(sums, LeftTransposed ? a.rows(i) : a.columns(i),
                                                      RightTransposed ? b.rows(i) : b.columns(i),
                                                      step + panel > 0 || i > 0);
          }
          wgmma_commit();
          wgmma_wait<1>();
          if (step > 0 && panel == 0) release(previous);
          if (++panel == panels) {
            previous = ring.stage();
            ring.advance();
            panel = 0, ++step;
          }
        } while (step < steps);
        wgmma_wait<0>();
        pin_registers(sums);
        release(previous);
      });
}

}  // namespace nk::matmul
