// The Hopper kernel's three producer warps: one schedules tiles and loads Q, one loads K, and one loads V.
// Each job is bound by instruction latency, so each has a warp of its own.
#pragma once

#include "hopper_shared.cuh"

namespace nk::attention {

/// The number of this block's next tile.
__device__ __forceinline__ int pick_tile(const Params& p, int round) {
  // The static schedule reverses the order of the blocks on every other wave, which balances a list of tiles
  // that is sorted by cost.
  if (!p.tile_counter || round == 0) {
    return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }
  return gridDim.x + warp_uniform(lane_index() == 0 ? atomicAdd(p.tile_counter, 1) : 0);
}

/// Prefetches a TMA box of every panel into L2. This is safe even while earlier kernels are still writing.
template <int Panels, typename... Outer>
__device__ __forceinline__ void prefetch_box(const TensorMap& map, int4 at, Outer... outer) {
#pragma unroll
  for (int panel = 0; panel < Panels; ++panel, at.x += kPanelColumns) tma_prefetch(map, at, outer...);
}

/// Picks tiles, publishes them and loads their queries. An empty tile tells the other warps to exit.
template <typename Shape>
__device__ __forceinline__ void schedule_tiles(const Params& p, const TensorMap& map,
                                               HopperShared<Shape>& shared, int groups) {
  using Shared = HopperShared<Shape>;
  RingPosition<Shape::kQueryStages> ring;
  for (unsigned round = 0, published = 0;; ++round) {
    const int index = pick_tile(p, round);
    const bool is_end = index >= p.tile_count;
    const Tile tile = is_end ? Tile{} : locate_tile(p, index);
    if (tile.empty() && !is_end) continue;
    if (elect_one()) {
      shared.tiles[published % kTileRing] = tile;
      shared.tile_ready[published % kTileRing].arrive();
    }
    __syncwarp();

    // `packed_heads` is a power of two here, and the row may be negative.
    const auto box = [&](int group, int panel) {
      const int position = (tile.first_row + group * kWgmmaRows) >> p.packed_heads.shift;
      return int4{panel * kPanelColumns, tile.first_head, position, tile.q_batch};
    };
    // The first load of Q starts only just before it is needed, as does every load when Q has a single
    // buffer. So those are prefetched into L2.
    if ((Shape::kQueryStages == 1 || published == 0) && !is_end && elect_one()) {
#pragma unroll 1
      for (int group = 0; group < groups; ++group) prefetch_box<Shared::kPanels>(map, box(group, 0));
    }
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int group = 0; group < groups; ++group) {
      shared.q_ring[group].empty[ring.stage].wait(ring.parity ^ 1);
      if (!elect_one()) continue;
      Barrier& full = shared.q_ring[group].full[ring.stage];
      full.arrive_expecting(is_end ? 0 : Shared::kQueryBytes);
      if (is_end) continue;
#pragma unroll
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        tma_load(shared_address(shared.q[group][ring.stage]) + panel * kWgmmaRows * kPanelRowBytes, map, full,
                 box(group, panel));
      }
    }
    if (published == 0 && elect_one()) shared.queries_started.arrive();
    if (is_end) return;
    // Taking the next tile from the counter long before this block is free would unbalance the load, so wait
    // until the K loader reaches this tile's last step.
    if (p.tile_counter) shared.tile_walked.wait(published % 2);
    ring.advance();
    ++published;
  }
}

/// The page of the step's box whose number is this lane's, or -1, which TMA reads as zeros.
template <int Keys>
__device__ __forceinline__ int page_of_box(const Params& p, const Tile& tile, const Step& step) {
  const int offset = lane_index() * p.box_keys, key = step.start + offset;
  if (offset >= Keys || key + p.box_keys <= step.begin) return -1;
  return p.pages.data[tile.sequence * p.pages.stride + p.page_size.quotient(key)];
}

/// Loads a step from pages, a box at a time. A box with keys outside the tile's is moved along the row axis,
/// so that those fall out of bounds, and back along the origin axis (see `describe_pages`). K keeps any rows
/// past the end, since the mask replaces their scores.
template <typename Shape>
__device__ __forceinline__ void load_boxes(const Params& p, const TensorMap& map, const Tile& tile,
                                           const Step& step, int pages, uint32_t buffer, Barrier& full,
                                           int which) {
  const int lead = which == kValueRing ? p.box_keys : 0;
#pragma unroll 1
  for (int offset = 0, box = 0; offset < Shape::kKeys; offset += p.box_keys, ++box) {
    const int page = __shfl_sync(kAllLanes, pages, box), key = step.start + offset;
    const int shift = key < step.begin ? key - step.begin : clamp(key + p.box_keys - tile.key_end, 0, lead);
    const int origin = p.page_size.remainder(max(key, 0)) - shift + lead;
    if (!elect_one()) continue;
#pragma unroll
    for (int panel = 0; panel < HopperShared<Shape>::kPanels; ++panel) {
      tma_load(buffer + (panel * Shape::kKeys + offset) * kPanelRowBytes, map, full,
               int4{panel * kPanelColumns, tile.kv_head, shift, origin}, page);
    }
  }
}

/// Walks each tile's keys, and fills the ring of K or that of V.
template <bool Paged, typename Shape>
__device__ __forceinline__ void load_steps(const Params& p, const TensorMap& map, HopperShared<Shape>& shared,
                                           int which) {
  using Shared = HopperShared<Shape>;
  RingPosition<Shape::kKeyStages> ring;
  // Unless it depends on lengths or a mask in device memory, the first step is worked out while the previous
  // kernel is still running (PDL).
  if (reads_lengths(p) || p.mask.data) wait_for_earlier_kernels();
  unsigned loads = 0;
  for (RingPosition<kTileRing> tiles;; tiles.advance()) {
    shared.tile_ready[tiles.stage].wait(tiles.parity);
    const Tile& tile = shared.tiles[tiles.stage];
    if (tile.empty()) return;
    KeyWalk<Shape::kKeys> walk(p, tile);
    Step step;
    do {
      step = walk.next(p, tile);
      const int kv_head = tile.kv_head, kv_batch = tile.kv_batch;
      // The row is relative to the first valid key, so that TMA fills earlier keys with zeros.
      const auto box = [&](int panel) {
        return int4{panel * kPanelColumns, kv_head, step.start - step.begin, step.begin};
      };
      const int pages = Paged ? page_of_box<Shape::kKeys>(p, tile, step) : 0;
      if (which == kKeyRing && step.is_last && p.tile_counter && elect_one()) shared.tile_walked.arrive();
      shared.kv_ring[which].empty[ring.stage].wait(ring.parity ^ 1);
      if (loads < 2) {
        if (!Paged && loads == 0 && elect_one()) prefetch_box<Shared::kPanels>(map, box(0), kv_batch);
        wait_for_earlier_kernels();
        if (loads++ > 0 || which == kValueRing) shared.queries_started.wait(0);
      }
      const uint32_t buffer = shared_address(shared.kv[which][ring.stage]);
      Barrier& full = shared.kv_ring[which].full[ring.stage];
      if (elect_one()) {
        if (which == kKeyRing) shared.steps[ring.stage] = step;
        full.arrive_expecting(Shared::kKeyBytes);
#pragma unroll
        for (int panel = 0; !Paged && panel < Shared::kPanels; ++panel)
          tma_load(buffer + panel * Shape::kKeys * kPanelRowBytes, map, full, box(panel), kv_batch);
      }
      if (Paged) load_boxes<Shape>(p, map, tile, step, pages, buffer, full, which);
      ring.advance();
    } while (!step.is_last);
  }
}

}  // namespace nk::attention
