// One of the Hopper kernel's consumer warpgroups: 64 rows of every tile that the producer announces.
#pragma once

#include "epilogue.cuh"
#include "hopper_shared.cuh"
#include "primitives/mma.cuh"

namespace nk::attention {

template <typename T, typename Shape>
class HopperConsumer {
 public:
  __device__ __forceinline__ HopperConsumer(const Params& p, HopperShared<Shape>& shared, int groups,
                                            int group)
      : p_(p), shared_(shared), groups_(groups), group_(group) {}

  /// Each iteration computes Q K^T for one step and P V for the step before, which may belong to the previous
  /// tile. The loop is not peeled, so that the kernel stays in the instruction cache. A branch around a wgmma
  /// would make ptxas serialise them all, so the first iteration runs P V on garbage and discards the result.
  __device__ __forceinline__ void run() {
    if (!await_tile()) return;
    int has_values = false, starts_tile = true, has_output = false;
    float2 factors;
    if (group_ == groups_ - 1) pass_turn();
    const auto change_tile = [&] {
      if (has_values) factors = close_last_tile();
      softmax_ = Softmax(p_, tile(0), row_offset());
    };
    const auto store_last_tile = [&] { store_rows<T>(p_, tile(-1), row_offset(), factors, output_); };
    do {
      // Four warpgroups have to wait for their turn anyway, so they change tiles first. With fewer, it is
      // faster to change tiles while the wgmmas run.
      if (Shape::kMaxGroups == 4 && starts_tile) change_tile();
      start_scores();
      start_values(has_values, has_output);
      pass_turn();
      step_ = {warp_uniform(step_.start), warp_uniform(step_.begin), warp_uniform(step_.needs_mask),
               warp_uniform(step_.is_last)};
      if (Shape::kMaxGroups < 4 && starts_tile) change_tile();
      wgmma_wait<1>();
      pin_registers(scores_);
      release_keys(starts_tile);
      const bool moved = softmax_.prepare(p_, step_, scores_);

      if constexpr (Shape::kEarlyExponentials) {
        softmax_.exponentiate(scores_);
        pin_registers(scores_);
        // This branch also stops ptxas from moving the wait for P V above the exponentials.
        if (starts_tile && has_values) {
          finish_values();
          store_last_tile();
        }
        finish_values();
        if (moved) softmax_.rescale(output_);
      } else {
        finish_values();
        if (moved || starts_tile) {
          if (moved) softmax_.rescale(output_);
          if (starts_tile && has_values) store_last_tile();
        }
      }
      release(shared_.kv_ring[kValueRing].empty[v_.stage], has_values);
      if (has_values) v_.advance();
      if (!Shape::kEarlyExponentials) softmax_.exponentiate(scores_);
      softmax_.template pack<T>(weights_, scores_);
      pin_registers(softmax_.totals.sum);

      has_values = true;
      has_output = !starts_tile;
      starts_tile = step_.is_last;
    } while (!starts_tile || next_tile());

    start_values(true, has_output);
    factors = close_last_tile();
    finish_values();
    store_last_tile();
    // Takes the turn that the last warpgroup passed on, so that no barrier is left open.
    if (group_ == 0) await_turn();
  }

 private:
  static constexpr int kSize = Shape::kSize, kKeys = Shape::kKeys;

  __device__ __forceinline__ const Tile& tile(int ahead) const {
    return shared_.tiles[(tile_ + ahead) % kTileRing];
  }
  __device__ __forceinline__ int warp_row() const { return threadIdx.x / kWarpSize % 4 * 16; }
  __device__ __forceinline__ int row_offset() const { return group_ * kWgmmaRows + warp_row(); }
  __device__ __forceinline__ uint32_t query_address() const {
    return shared_address(shared_.q[group_][q_.stage]);
  }

  // Ping-pong scheduling: the warpgroups take turns to issue their wgmmas. Otherwise they can fall into
  // lockstep, and all compete for the same execution units at once.
  __device__ __forceinline__ void await_turn() const {
    if (groups_ > 1) named_barrier_sync(1 + group_, 2 * kWarpgroupSize);
  }
  __device__ __forceinline__ void pass_turn() const {
    if (groups_ > 1) named_barrier_arrive(group_ + 1 == groups_ ? 1 : group_ + 2, 2 * kWarpgroupSize);
  }

  __device__ __forceinline__ void release(Barrier& empty, bool is_done = true) const {
    if (lane_index() == 0 && is_done) empty.arrive();
  }

  __device__ __forceinline__ float2 close_last_tile() const {
    return close_rows(p_, tile(-1), row_offset(), softmax_.totals);
  }

  __device__ __forceinline__ bool next_tile() {
    ++tile_;
    q_.advance();
    return await_tile();
  }

  /// False when there are no more tiles.
  __device__ __forceinline__ bool await_tile() {
    shared_.q_ring[group_].full[q_.stage].wait(q_.parity);
    if (warp_uniform(tile(0).row_count) == 0) return false;
    if constexpr (Shape::kQueriesInRegisters) {
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step) {
        load_matrices(queries_[step],
                      query_address() + swizzled_offset<kWgmmaRows>(warp_row() + lane_index() % 16,
                                                                    2 * step + lane_index() / 16));
      }
    }
    return true;
  }

  __device__ __forceinline__ void start_scores() {
    pin_registers(output_);
    pin_registers(weights_);
    shared_.kv_ring[kKeyRing].full[k_.stage].wait(k_.parity);
    // Only lane 0 reads the step's description, because it is the lane that releases the buffer.
    if (lane_index() == 0) step_ = shared_.steps[k_.stage];
    await_turn();
    const WgmmaTile<kKeys> keys(shared_address(shared_.kv[kKeyRing][k_.stage]));
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      if constexpr (Shape::kQueriesInRegisters) {
        wgmma<T>(scores_, queries_[step], keys.columns(step), step > 0);
      } else {
        wgmma<T>(scores_, WgmmaTile<kWgmmaRows>(query_address()).columns(step), keys.columns(step), step > 0);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void release_keys(bool starts_tile) {
    release(shared_.kv_ring[kKeyRing].empty[k_.stage]);
    k_.advance();
    // Q is released only after a wgmma that used it has finished, because an mbarrier arrival can overtake
    // earlier loads. Every lane arrives, since every lane reads the tile descriptions.
    if (Shape::kQueriesInRegisters ? starts_tile : step_.is_last)
      shared_.q_ring[group_].empty[q_.stage].arrive();
  }

  __device__ __forceinline__ void start_values(bool has_values, bool accumulate) {
    if (has_values) shared_.kv_ring[kValueRing].full[v_.stage].wait(v_.parity);
    const WgmmaTile<kKeys> values(shared_address(shared_.kv[kValueRing][v_.stage]));
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      wgmma<T, true>(output_, &weights_[4 * step], values.rows(step), accumulate || step > 0);
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void finish_values() {
    wgmma_wait<0>();
    pin_registers(output_);
    pin_registers(weights_);
  }

  const Params& p_;
  HopperShared<Shape>& shared_;
  const int groups_, group_;
  RingPosition<Shape::kQueryStages> q_;
  RingPosition<Shape::kKeyStages> k_, v_;
  unsigned tile_ = 0;
  Step step_{};
  Softmax softmax_;
  uint32_t queries_[kSize / 16][4];
  float scores_[kKeys / 2];
  // CUDA 12's ptxas serialises the wgmmas if the first iteration reads uninitialised registers.
  uint32_t weights_[kKeys / 4] = {};
  float output_[kSize / 2] = {};
};

}  // namespace nk::attention
