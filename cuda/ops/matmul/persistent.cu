// Hopper's kernel for large products whose result is aligned.
//
// Each block stays on its multiprocessor and takes tiles of 128 rows in turn. One thread loads, running ahead
// into the next tile, while two warpgroups multiply 64 rows each. In a cluster of two, the blocks take the
// upper and lower halves of a tile of 256 rows, and each loads half of the weights for both (multicast).
//
// The epilogue stays in registers. A warp finishes 64 columns at a time, and hands them to TMA through
// buffers of its own, so the stores overlap the next tile's products and no warp waits for another.
#include "launch/kernel.cuh"
#if NK_HOPPER
#include "pipeline.cuh"
#include "primitives/mma.cuh"
#include "primitives/relaxed.cuh"

namespace nk::matmul {
namespace {

constexpr int kReaderWarps = kPersistentRows / kStoreRows;
/// A lane's sums for 64 columns, in the layout of mma.cuh.
using Panel = float[32];

template <typename Visit>
__device__ __forceinline__ void for_each_tile(const HopperParams& p, Visit visit) {
  const int shift = p.cluster - 1;
#pragma unroll 1
  for (unsigned index = blockIdx.x >> shift; index < p.tiles.count; index += gridDim.x >> shift) {
    Tile tile = p.tiles.locate(index);
    tile.row += (blockIdx.x & shift) * kPersistentRows;
    visit(tile);
  }
}

template <int Columns>
__device__ __forceinline__ void load_tiles(const HopperParams& p, Ring& ring) {
  constexpr int kPieces = Columns / kPieceRows;
  prefetch_tensor_maps(p);
  if (!p.output.widened) prefetch_tensor_map(p.out);
  const bool gated = p.output.gated;
  const auto map_of = [&](int piece) -> const TensorMap& {
    return gated && piece < kPieces / 2 ? p.gate : p.weight;
  };
  const auto place_of = [&](int piece) {
    return gated && piece >= kPieces / 2 ? piece - kPieces / 2 : piece;
  };
  wait_for_earlier_kernels();
  for_each_tile(p, [&](const Tile& tile) {
    // Pieces past the last row are not loaded, since their sums are never stored.
    const int x_pieces = (tile.row < p.output.rows) + (tile.row + kPieceRows < p.output.rows);
    Cursor x(p.x_axes, tile.batch, tile.row, 0), weights(p.weight_axes, tile.batch, tile.column, 0);
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step, ring.advance(), x.advance(), weights.advance()) {
      Barrier& full = ring.begin_filling((x_pieces + kPieces) * kPieceBytes);
      const uint32_t stage = ring.address();
      if (x_pieces > 0) tma_load(stage, p.x, full, x.piece(0));
      if (x_pieces > 1) tma_load(stage + kPieceBytes, p.x, full, x.piece(1));
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const uint32_t target = stage + (2 + piece) * kPieceBytes;
        if (p.cluster == 1) {
          tma_load(target, map_of(piece), full, weights.piece(place_of(piece)));
        } else if ((piece + blockIdx.x) % 2 == 0) {
          tma_multicast(target, map_of(piece), full, weights.piece(place_of(piece)), 0b11);
        }
      }
    }
  });
  // The other block's warps arrive at this block's barriers, which must still exist.
  ring.drain();
}

/// Finishes a warp's 16 rows of a tile. Making it starts the loads of the bias and the residual.
template <typename T, int Panels>
class WarpEpilogue {
 public:
  __device__ __forceinline__ WarpEpilogue(const HopperParams& p, const Tile& corner)
      : p_(p), corner_(corner) {
    const Output& o = p.output;
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      const T* bias = static_cast<const T*>(o.gated && panel < Panels / 2 ? o.gate_bias.data : o.bias.data);
      const int column =
          corner.column + (o.gated ? panel % (Panels / 2) : panel) * kPanelColumns + 2 * lane_index();
      bias_[panel] = bias && column < o.columns ? *reinterpret_cast<const uint32_t*>(bias + column) : 0;
    }
    load_residual(0);
    if (!o.residual.data || o.widened) return;
    const int row = corner.row + lane_index() % kStoreRows;
    for (int offset = (1 + lane_index() / kStoreRows) * kPanelColumns; offset < p.tiles.columns;
         offset += 2 * kPanelColumns) {
      if (row < o.rows && corner.column + offset < o.columns)
        prefetch_l2(o.residual.at<T>(corner.batch, row, corner.column + offset));
    }
  }

  /// `stores` counts this warp's stores, which take turns at its `buffers`.
  __device__ __forceinline__ void finish(float (&sums)[Panels * 32], uint32_t buffers, uint32_t& stores) {
    const Output& o = p_.output;
    if (corner_.row >= o.rows) return;
    const int panels = ceil_div(min(p_.tiles.columns, o.columns - corner_.column), kPanelColumns);
    // Unrolled, the activations alone would overflow the instruction cache.
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel, ++stores) {
      Panel values;
      take(values, sums, panel);
      activate<32>(o.activation, values);
      if (Panels % 2 == 0 && o.gated)
        panel == 0 ? multiply<Panels / 2>(values, sums) : multiply<Panels - 1>(values, sums);
      if (o.widened) {
        store_widened(values, panel);
        continue;
      }
      if (o.residual.data) {
        add_residual(values);
        if (panel + 1 < panels) load_residual(panel + 1);
      }
      store(values, buffers + stores % kStoreBuffers * kStoreBytes, panel);
    }
  }

 private:
  /// One panel of the sums, plus its bias.
  __device__ __forceinline__ void take(Panel& values, float (&sums)[Panels * 32], int panel) const {
    uint32_t bias;
    // Registers cannot be indexed, so each panel has a branch. Pinning keeps the branches from being merged.
    const auto copy = [&](int from) {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i] = sums[from * 32 + i];
      bias = bias_[from];
      pin_registers(values);
    };
    if (panel == 0) {
      copy(0);
    } else if (Panels > 2 && panel == 1) {
      copy(1);
    } else if (Panels > 3 && panel == 2) {
      copy(Panels - 2);
    } else {
      copy(Panels - 1);
    }
    if (!p_.output.bias.data && !p_.output.gate_bias.data) return;
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      const float2 pair = bias_at(bias, i);
      values[i] += pair.x, values[i + 1] += pair.y, values[i + 2] += pair.x, values[i + 3] += pair.y;
    }
  }

  /// Multiplies by one panel of the sums, plus its bias.
  template <int From>
  __device__ __forceinline__ void multiply(Panel& values, const float (&sums)[Panels * 32]) const {
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      const float2 pair = bias_at(bias_[From], i);
#pragma unroll
      for (int j = i; j < i + 4; ++j) values[j] *= sums[From * 32 + j] + (j % 2 ? pair.y : pair.x);
    }
  }

  /// The biases of this lane's two columns in the accumulator block that starts at `values[i]`.
  __device__ __forceinline__ static float2 bias_at(uint32_t word, int i) {
    return unpack_pair<T>(__shfl_sync(kAllLanes, word, i + lane_index() % 4));
  }

  /// Lanes load 16 bytes at a time, for the upper and lower eight rows and the panel's two halves.
  __device__ __forceinline__ void load_residual(int panel) {
    const Output& o = p_.output;
#pragma unroll
    for (int i = 0; i < 4; ++i) residual_[i] = {};
    if (!o.residual.data || o.widened) return;
    const int row = corner_.row + lane_index() / 4;
    const int column = corner_.column + panel * kPanelColumns + lane_index() % 4 * kChunkColumns;
    const T* source = o.residual.at<T>(corner_.batch, row, 0) + column;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (row + i % 2 * 8 < o.rows && column + i / 2 * 32 < o.columns)
        residual_[i] =
            *reinterpret_cast<const Run<uint32_t, 4>*>(source + i % 2 * 8 * o.residual.row + i / 2 * 32);
    }
  }

  __device__ __forceinline__ void add_residual(Panel& values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      quad_transpose(residual_[i].values);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 pair = unpack_pair<T>(residual_[i][j]);
        const int at = i / 2 * 16 + j * 4 + i % 2 * 2;
        values[at] += pair.x, values[at + 1] += pair.y;
      }
    }
  }

  __device__ __forceinline__ void store(const Panel& values, uint32_t buffer, int panel) const {
    const int lane = lane_index();
    if (lane == 0) tma_store_wait<kStoreBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) words[j] = pack_pair<T>(values[8 * i + 2 * j], values[8 * i + 2 * j + 1]);
      store_matrices(buffer + swizzled_offset<kStoreRows>(lane % 16, 2 * i + lane / 16), words);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane > 0) return;
    tma_store(
        p_.out, buffer,
        {corner_.column + panel * kPanelColumns, corner_.row, corner_.batch.inner, corner_.batch.outer});
  }

  /// Float32 results go straight to memory, where four lanes fill a 32-byte sector.
  __device__ __forceinline__ void store_widened(const Panel& values, int panel) const {
    const Output& o = p_.output;
    const int column = corner_.column + panel * kPanelColumns + lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = corner_.row + half * 8 + lane_index() / 4;
      const auto for_each_pair = [&](auto use) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if (row < o.rows && column + 8 * i < o.columns)
            use(i, float2{values[4 * i + 2 * half], values[4 * i + 2 * half + 1]});
        }
      };
      float2* const out = reinterpret_cast<float2*>(o.out.at<float>(corner_.batch, row, 0) + column);
      if (o.residual.data == o.out.data) {
        // L2 adds, so the warp waits for no load. Each element gets one addition, so the bits repeat.
        for_each_pair([&](int i, float2 pair) { add_relaxed(&out[4 * i].x, pair.x, pair.y); });
        continue;
      }
      float2 terms[8] = {};
      if (o.residual.data) {
        const auto* residual =
            reinterpret_cast<float2*>(o.residual.at<float>(corner_.batch, row, 0) + column);
        for_each_pair([&](int i, float2) { terms[i] = residual[4 * i]; });
      }
      for_each_pair([&](int i, float2 pair) { out[4 * i] = {pair.x + terms[i].x, pair.y + terms[i].y}; });
    }
  }

  const HopperParams& p_;
  const Tile corner_;
  /// Columns 2 * lane and 2 * lane + 1 of each panel.
  uint32_t bias_[Panels];
  Run<uint32_t, 4> residual_[4];
};

template <typename T, int Columns>
__device__ __forceinline__ void multiply_tiles(const HopperParams& p) {
  Ring ring(p.stages, stage_bytes(kPersistentRows, Columns));
  ring.init(kReaderWarps * p.cluster);
  __syncthreads();
  if (p.cluster > 1) cluster_sync_relaxed();
  let_next_kernel_start();
  const int warp = warp_index();

  if (warp >= kReaderWarps) {
    release_registers<40>();
    if (warp == kReaderWarps && elect_one()) load_tiles<Columns>(p, ring);
  } else {
    claim_registers<232>();
    wait_for_earlier_kernels();
    const uint32_t buffers = ring.end() + warp * kStoreBuffers * kStoreBytes;
    uint32_t stores = 0;
    float sums[Columns / 2] = {};
    for_each_tile(p, [&](const Tile& tile) {
      WarpEpilogue<T, Columns / kPanelColumns> epilogue(
          p, {tile.batch, tile.row + warp * kStoreRows, tile.column});
      multiply_steps<T>(sums, ring, p.steps, 1, {uint32_t(warp / 4 * kPieceBytes), p.x_axes.transposed},
                        {kPersistentRows * kPanelRowBytes, p.weight_axes.transposed}, [&](int stage) {
                          if (lane_index() < p.cluster) arrive_in_block(ring.empty(stage), lane_index());
                        });
      epilogue.finish(sums, buffers, stores);
      __syncwarp();
    });
    if (lane_index() == 0) tma_store_wait<0>();
  }
}

}  // namespace

NK_16_BIT_KERNELS(persistent_matmul, __launch_bounds__(kPersistentThreads, 1), multiply_tiles, 128)
NK_16_BIT_KERNELS(persistent_matmul, __launch_bounds__(kPersistentThreads, 1), multiply_tiles, 192)
NK_16_BIT_KERNELS(persistent_matmul, __launch_bounds__(kPersistentThreads, 1), multiply_tiles, 256)

}  // namespace nk::matmul
#endif
