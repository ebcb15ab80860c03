// The kernels of loading and prefill that work on one row at a time.
#include "kernels.h"
#include "megakernel/common.cuh"

namespace nk::megakernel {
namespace {

constexpr int kThreads = kRowThreads;
constexpr int kWarps = kThreads / kWarpSize;

template <typename T>
__device__ __forceinline__ T* row_of(const Matrix& matrix, int row) {
  return static_cast<T*>(matrix.data) + row * matrix.stride;
}

template <typename T>
__device__ __forceinline__ void pack_row(const PackParams& p) {
  const auto& [weights, source, element, rows, columns, first_row] = p;
  follow_earlier_kernels();
  const int row = blockIdx.x, target_row = rows ? rows[first_row + row] : first_row + row;
  for (int column = threadIdx.x; column < source.columns; column += kThreads) {
    const int target_column = columns ? columns[column] : column;
    if (unsigned(target_row) >= weights.rows || unsigned(target_column) >= weights.columns) continue;
    const float value = element == Element::kFloat32   ? row_of<float>(source, row)[column]
                        : element == Element::kFloat16 ? float(row_of<Half>(source, row)[column])
                                                       : float(row_of<BFloat16>(source, row)[column]);
    static_cast<T*>(weights.data)[tiled_index(target_row, target_column, weights.columns)] = T(value);
  }
}

/// Quantizes the LM head to int8, with one scale for each row. A block takes 16 rows, and each warp two of
/// them.
template <typename T>
__device__ __forceinline__ void compact_group(const CompactParams& p) {
  const auto& [copy, bounds, weights] = p;
  follow_earlier_kernels();
  const int warp = warp_index(), first_row = blockIdx.x * kCompactRows + warp;
  const auto load = [&](int byte, int column) {
    return load_elements<kChunkColumns>(
        static_cast<const T*>(p.weights.data) +
        tiled_index(first_row + byte * kGroupRows, column, p.weights.columns));
  };
  const int first_column = lane_index() * kChunkColumns;
  float largest[2] = {};
#pragma unroll 4
  for (int column = first_column; column < weights.columns; column += kWarpSize * kChunkColumns) {
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      for (const float value : load(byte, column).values) largest[byte] = fmaxf(largest[byte], fabsf(value));
    }
  }
  const float scales[] = {warp_max(largest[0]) / INT8_MAX, warp_max(largest[1]) / INT8_MAX};
  // For each of the two rows, the sums of the squares of the errors and of the values.
  float squares[4] = {};
  for (int column = first_column; column < weights.columns; column += kWarpSize * kChunkColumns) {
    Run<uint16_t, kChunkColumns> elements{};
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      const auto values = load(byte, column) * (scales[byte] > 0 ? 1 / scales[byte] : 0);
#pragma unroll
      for (int i = 0; i < kChunkColumns; ++i) {
        const float rounded = rintf(values[i]), error = values[i] - rounded;
        elements[i] |= (int(rounded) & 0xff) << 8 * byte;
        squares[byte] += error * error;
      }
      squares[2 + byte] += dot(values, values);
    }
    const int row = blockIdx.x * kGroupRows + warp;
    *reinterpret_cast<decltype(elements)*>(copy + tiled_index(row, column, weights.columns)) = elements;
  }
  warp_sums(squares);
  // Widens the error bound to cover float rounding in the int8 GEMV, the exact GEMV and the bound itself: no
  // sum has a chain of more than columns / 14 + 20 additions, each off by at most 2^-23.
  const float rounding = (weights.columns + 1024) * 0x1p-24f;
#pragma unroll
  for (int byte = 0; byte < 2; ++byte) {
    bounds[first_row + byte * kGroupRows] = {scales[byte],
                                             sqrtf(squares[byte]) + rounding * sqrtf(squares[2 + byte])};
  }
}

template <typename T>
__device__ __forceinline__ void embed_token(const EmbedParams& p) {
  const auto& [out, embedding, tokens] = p;
  follow_earlier_kernels();
  const int token = min(unsigned(tokens[blockIdx.x]), embedding.rows - 1u);
  for (int column = threadIdx.x * 4; column < out.columns; column += kThreads * 4) {
    *reinterpret_cast<Floats<4>*>(row_of<float>(out, blockIdx.x) + column) =
        load_elements<4>(static_cast<const T*>(embedding.data) + tiled_index(token, column, out.columns));
  }
}

/// RMS norm, with one block for each row.
template <typename T>
__device__ __forceinline__ void normalize_row(const NormalizeParams& p) {
  auto [out, x, weight, norm] = p;
  __shared__ Floats<kWarps> of_warps;
  follow_earlier_kernels();
  x += int64_t{blockIdx.x} * out.columns;
  float squares = 0;
#pragma unroll 2
  for (int column = threadIdx.x * 4; column < out.columns; column += kThreads * 4) {
    const auto values = load_floats<4>(x + column);
    squares += dot(values, values);
  }
  of_warps[threadIdx.x / kWarpSize] = warp_sum(squares);
  __syncthreads();
  const float scale = inverse_rms(dot(of_warps, {1, 1, 1, 1}), norm);
#pragma unroll 2
  for (int column = threadIdx.x * 4; column < out.columns; column += kThreads * 4) {
    store_elements(row_of<T>(out, blockIdx.x) + column,
                   load_floats<4>(x + column) * load_floats<4>(weight + column) * scale);
  }
}

/// The QK norm, RoPE and the KV cache write. A block takes one token, and its warps take the heads in turn.
template <typename T, int HeadSize>
__device__ __forceinline__ void prepare_heads(const PrepareAttentionParams& p) {
  const auto& [projected, cache, norms, frequencies, shape, first_position] = p;
  constexpr int kValues = HeadSize / kWarpSize;
  follow_earlier_kernels();
  const int position = first_position + blockIdx.x, column = lane_index() * kValues;
  const Rotation<kValues> rotate(frequencies, position);
  for (int head = warp_index(); head < shape.query_heads + 2 * shape.kv_heads; head += kWarps) {
    const int cached_head = head - shape.query_heads;
    T* address = row_of<T>(projected, blockIdx.x) + head * HeadSize + column;
    auto values = load_elements<kValues>(address);
    const auto weights = load_floats<kValues>(norms + (cached_head < 0 ? 0 : HeadSize) + column);
    if (cached_head < shape.kv_heads) {
      values = rotate(shape.norm.size ? normalize_head(values, weights, shape.norm) : values);
    }
    if (cached_head >= 0) {
      address = static_cast<T*>(cache) + cached_head * shape.head_stride() +
                int64_t{position} * (HeadSize + kRowPadding) + column;
    }
    store_elements(address, values);
  }
}

template <typename T>
__device__ __forceinline__ void gate_row(const GateAttentionParams& p) {
  const auto& [mixed, projected, first_gate] = p;
  follow_earlier_kernels();
  for (int column = threadIdx.x * 8; column < mixed.columns; column += kThreads * 8) {
    auto values = load_elements<8>(row_of<T>(mixed, blockIdx.x) + column);
    const auto gates = load_elements<8>(row_of<T>(projected, blockIdx.x) + first_gate + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] *= sigmoid(gates[i]);
    store_elements(row_of<T>(mixed, blockIdx.x) + column, values);
  }
}

}  // namespace

NK_16_BIT_KERNELS(pack_weights, , pack_row)
NK_16_BIT_KERNELS(compact_head, , compact_group)
NK_16_BIT_KERNELS(embed, , embed_token)
NK_16_BIT_KERNELS(normalize, , normalize_row)
NK_16_BIT_KERNELS(prepare_attention, , prepare_heads, 64)
NK_16_BIT_KERNELS(prepare_attention, , prepare_heads, 128)
NK_16_BIT_KERNELS(prepare_attention, , prepare_heads, 256)
NK_16_BIT_KERNELS(gate_attention, , gate_row)

}  // namespace nk::megakernel
