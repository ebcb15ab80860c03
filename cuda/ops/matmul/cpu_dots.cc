// A few rows of `x` multiply the weights as they are unpacked, in registers. For more rows, a panel of four
// rows of weights is unpacked into L1 once, and multiplied by all rows of `x` in register tiles. Both
// prefetch the weights that come next, since rows are too short for the processor to find their streams by
// itself.
#include "cpu_dots.h"

#include <algorithm>

#include "formats/cpu.h"
#include "formats/vector_lanes.h"

namespace nk::matmul {

namespace {

using cpu::Vector;

constexpr int kPanelRows = 4, kCacheLine = 64;

/// How a term is added to a sum.
struct FloatProducts {
  template <typename Floats>
  static Floats add(Floats sum, Floats a, Floats b) {
    return sum + a * b;
  }
};

#ifdef __x86_64__
struct PairProducts {
  template <typename Floats>
  NK_AVX512 static Floats add(Floats sum, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};
#endif

/// Adds the total of each vector of a tile, which is `Rows` by `kPanelRows`, to its sum.
template <int Lanes, int Rows>
void add_totals(Vector<float, Lanes> (&tile)[Rows * kPanelRows], float* sums, int sums_pitch) {
  cpu::add_lanes<Lanes, Rows * kPanelRows>(tile);
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row, sums += sums_pitch) {
    const auto totals = tile[row * kPanelRows / Lanes];
    const int at = row * kPanelRows % Lanes;
    Vector<float, kPanelRows> earlier;
    cpu::load(earlier, sums);
    cpu::store(sums, earlier + decltype(earlier){totals[at], totals[at + 1], totals[at + 2], totals[at + 3]});
  }
}

/// A last panel that lacks rows repeats one, and those sums are not used.
const uint8_t* row_of(const WeightRows& weights, int row) {
  return weights.data + std::min(row, weights.count - 1) * weights.pitch;
}

template <int Lanes, typename Products, int Rows, typename Format>
void multiply_rows(const Format& format, const WeightRows& weights, const float* x, float* sums,
                   int sums_pitch) {
  constexpr int kSliceBlocks = kDotSlice / Format::kWeights, kStepBytes = kPanelRows * Format::kBytes;
  constexpr int kPrefetchBytes = 4096;
  const int blocks = weights.depth / Format::kWeights;
  for (int first_row = 0; first_row < weights.count; first_row += kPanelRows) {
    const uint8_t* rows[kPanelRows];
    for (int i = 0; i < kPanelRows; ++i) rows[i] = row_of(weights, first_row + i);
    const uint8_t* ahead = rows[0] + std::max<int64_t>(kPanelRows * weights.pitch, kPrefetchBytes);
    for (int block = 0; block < blocks;) {
      Vector<float, Lanes> tile[Rows * kPanelRows] = {}, inputs;
      for (const int end = std::min(block + kSliceBlocks, blocks); block < end;
           ++block, ahead += kStepBytes) {
#pragma GCC unroll 16
        for (int byte = 0; byte < kStepBytes; byte += kCacheLine) __builtin_prefetch(ahead + byte);
#pragma GCC unroll 4
        for (int column = 0; column < kPanelRows; ++column) {
#pragma GCC unroll 64
          for (int i = 0; i < Format::kWeights; i += Lanes) {
            const auto values = format.template values<formats::VectorLanes<Lanes>>(rows[column], block, i);
#pragma GCC unroll 4
            for (int row = 0; row < Rows; ++row) {
              cpu::load(inputs, x + row * weights.depth + block * Format::kWeights + i);
              auto& sum = tile[row * kPanelRows + column];
              sum = Products::add(sum, inputs, values);
            }
          }
        }
      }
      add_totals<Lanes, Rows>(tile, sums + first_row, sums_pitch);
    }
  }
}

/// The rows of `x` in one pass of `multiply_rows`. Unpacking needs the other half of the registers.
template <int Lanes>
constexpr int kPassRows = cpu::kVectorRegisters<Lanes> / 2 / kPanelRows;

/// Only a single row and a whole pass are compiled, since each takes much code. They are separate functions,
/// or the single row's registers would be allocated worse.
template <bool IsSingle>
void multiply_pass(const WeightRows& weights, const float* x, float* sums, int sums_pitch) {
#ifdef __x86_64__
  if (weights.holds_pairs) {
    const formats::Blocks<formats::Plain<weight_formats::kFloat32>> format;
    return cpu::with_avx512([&]<int Lanes>() {
      multiply_rows<Lanes, PairProducts, IsSingle ? 1 : kPassRows<Lanes>>(format, weights, x, sums,
                                                                          sums_pitch);
    });
  }
#endif
  formats::with_format(weights.packing, weights.depth, [&](const auto& format) {
    cpu::with_vectors([&]<int Lanes>() {
      multiply_rows<Lanes, FloatProducts, IsSingle ? 1 : kPassRows<Lanes>>(format, weights, x, sums,
                                                                           sums_pitch);
    });
  });
}

int pass_rows() { return cpu::vector_lanes() == 16 ? kPassRows<16> : kPassRows<4>; }

struct Panel {
  alignas(kCacheLine) float rows[kPanelRows][kDotPitch];
  /// With its padding.
  int depth;
  /// The next panel's packed weights, of which each step of the first tile prefetches `prefetch_step` bytes a
  /// row.
  const uint8_t* next;
  int64_t pitch;
  int prefetch_step;
};

template <int Lanes, typename Products, int Rows, bool Prefetches>
void multiply_tile(const Panel& panel, const float* x, float* sums, int sums_pitch) {
  Vector<float, Lanes> tile[Rows * kPanelRows] = {}, inputs[Rows], weights;
  const uint8_t* ahead = panel.next;
  for (int k = 0; k < panel.depth; k += Lanes, ahead += panel.prefetch_step) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) cpu::load(inputs[row], x + row * kDotPitch + k);
#pragma GCC unroll 4
    for (int column = 0; column < kPanelRows; ++column) {
      if (Prefetches) __builtin_prefetch(ahead + column * panel.pitch);
      cpu::load(weights, panel.rows[column] + k);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        auto& sum = tile[row * kPanelRows + column];
        sum = Products::add(sum, inputs[row], weights);
      }
    }
  }
  add_totals<Lanes, Rows>(tile, sums, sums_pitch);
}

/// A tile of `rows` rows, which is at most `Rows`.
template <int Lanes, typename Products, int Rows>
void multiply_first_tile(int rows, const Panel& panel, const float* x, float* sums, int sums_pitch) {
  if (rows == Rows) return multiply_tile<Lanes, Products, Rows, true>(panel, x, sums, sums_pitch);
  if constexpr (Rows > 1) multiply_first_tile<Lanes, Products, Rows - 1>(rows, panel, x, sums, sums_pitch);
}

template <int Lanes, typename Products>
void multiply_panel(const Panel& panel, const float* x, int rows, float* sums, int sums_pitch) {
  constexpr int kRows = cpu::kVectorRegisters<Lanes> == 32 ? 6 : 3;
  int row = (rows - 1) % kRows + 1;
  multiply_first_tile<Lanes, Products, kRows>(row, panel, x, sums, sums_pitch);
  for (; row < rows; row += kRows)
    multiply_tile<Lanes, Products, kRows, false>(panel, x + row * kDotPitch, sums + row * sums_pitch,
                                                 sums_pitch);
}

}  // namespace

bool multiplies_pairs() {
#ifdef __x86_64__
  // Only on AMD's has the gain been measured: 1.5 to 2 times on Zen 5.
  return cpu::vector_lanes() == 16 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

int few_rows(const WeightRows& weights) {
  // A second pass unpacks the weights again, which costs little only in these formats.
  const int format = weights.packing.format;
  return pass_rows() * (format == weight_formats::kFloat32 || format == weight_formats::kBfloat16 ? 2 : 1);
}

void add_row_products(const WeightRows& weights, const float* x, int rows, float* sums, int sums_pitch) {
  for (int row = 0; row < rows; row += pass_rows()) {
    const auto pass = row == rows - 1 ? multiply_pass<true> : multiply_pass<false>;
    pass(weights, x + row * weights.depth, sums + row * sums_pitch, sums_pitch);
  }
}

void add_slice_products(const WeightRows& weights, int first, const float* x, int rows, float* sums,
                        int sums_pitch) {
  const int count = std::min(kDotSlice, weights.depth - first);
  Panel panel;
  panel.depth = ceil_div(count, kDotStep) * kDotStep;
  panel.pitch = weights.pitch;
  int64_t offset = 0;
  formats::with_format(weights.packing, weights.depth, [&]<typename Format>(const Format&) {
    offset = int64_t{first} / Format::kWeights * Format::kBytes;
    panel.prefetch_step = ceil_div(cpu::vector_lanes() * Format::kBytes, Format::kWeights);
  });
  for (int first_row = 0; first_row < weights.count; first_row += kPanelRows) {
    for (int i = 0; i < kPanelRows; ++i)
      formats::unpack_on_cpu(weights.packing, weights.depth, row_of(weights, first_row + i), first, count,
                             panel.rows[i]);
    panel.next = weights.data + (first_row + kPanelRows) * weights.pitch + offset;
    float* panel_sums = sums + first_row;
#ifdef __x86_64__
    if (weights.holds_pairs) {
      cpu::with_avx512(
          [&]<int Lanes>() { multiply_panel<Lanes, PairProducts>(panel, x, rows, panel_sums, sums_pitch); });
      continue;
    }
#endif
    cpu::with_vectors(
        [&]<int Lanes>() { multiply_panel<Lanes, FloatProducts>(panel, x, rows, panel_sums, sums_pitch); });
  }
}

}  // namespace nk::matmul
