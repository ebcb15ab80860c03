// Matrix products on the CPU.
//
// A task is one block of the result. It walks the depth in slices, and copies each slice of `x` as float32
// into a buffer that fits L2. Weights whose rows are contiguous, as in `linear`, then go to the kernels of
// cpu_dots.h. Any others are copied into panels, and multiplied 6 rows by two vectors at a time, in
// registers. The order of a sum's terms depends on neither the number of rows nor the number of threads.
#include <algorithm>
#include <memory>

#include "activation.h"
#include "cpu/numeric.h"
#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "cpu_dots.h"
#include "matmul.h"

namespace nk::matmul {

namespace {

using cpu::Vector;
using formats::Packing;

constexpr int kBlockRows = 96, kBlockColumns = 128, kSlice = 256;
/// The rows of the register tile.
constexpr int kTileRows = 6;
/// Not a power of two, so that a tile's rows fall in different cache sets.
constexpr int kSlicePitch = kSlice + 16;
/// Epilogue runs, and the widest register tile.
constexpr int kRun = 32;
/// The work that a thread takes at once: from about a microsecond to a few hundred.
constexpr int64_t kLeastMultiplies = 1 << 16, kMostMultiplies = 1 << 24;

struct alignas(64) Buffers {
  float x[kBlockRows * kDotPitch];
  /// Panels as wide as the register tile, each `kSlice` deep.
  float weights[kBlockColumns * kSlice];
  float sums[kBlockRows][kBlockColumns];
  float gate_sums[kBlockRows][kBlockColumns];
};

struct Block {
  Batch batch;
  int row, column, rows, columns;
};

using Sums = float (*)[kBlockColumns];

/// `kNone` for a quantised format, whose strides count bytes.
Element element_of(const Packing& packing) {
  if (packing.format == weight_formats::kFloat32) return Element::kFloat32;
  if (packing.format == weight_formats::kFloat16) return Element::kFloat16;
  return packing.format == weight_formats::kBfloat16 ? Element::kBFloat16 : Element::kNone;
}

const void* address_of(Element element, const Matrices& from, Batch batch, int row, int column) {
  if (element == Element::kNone) return from.at<uint8_t>(batch, row, column);
  if (element == Element::kFloat32) return from.at<float>(batch, row, column);
  return from.at<uint16_t>(batch, row, column);
}

/// Calls `use(source, widen)` with a typed pointer, and a function that makes a float of one element.
template <typename Use>
void with_widening(Element element, const void* from, Use use) {
  const auto* halves = static_cast<const uint16_t*>(from);
  if (element == Element::kFloat32) use(static_cast<const float*>(from), [](float x) { return x; });
  if (element == Element::kFloat16) use(halves, [](uint32_t x) { return cpu::widen_half(x); });
  if (element == Element::kBFloat16) use(halves, [](uint32_t x) { return cpu::widen_bfloat16(x); });
}

/// Reads `count` elements that are `stride` apart. One function, since it is called from many places.
[[gnu::noinline]] void read(Element element, float* to, const void* from, int64_t stride, int count) {
  cpu::with_vectors([=]<int>() {
    with_widening(element, from, [=](const auto* source, auto widen) {
      if (stride == 1) {
        for (int i = 0; i < count; ++i) to[i] = widen(source[i]);
      } else {
        for (int i = 0; i < count; ++i, source += stride) to[i] = widen(*source);
      }
    });
  });
}

void read_row(Element element, float* to, const Matrices& from, Batch batch, int row, int column, int count) {
  read(element, to, address_of(element, from, batch, row, column), from.column, count);
}

/// Writes four rows of `count` values as four neighbouring columns.
void transpose_four(float* to, int pitch, const float (&rows)[4][kSlice], int count) {
  using Four = Vector<float, 4>;
  for (int k = 0; k < count; k += 4) {
    Four in[4];
    for (int i = 0; i < 4; ++i) cpu::load(in[i], rows[i] + k);
    for (int round = 0; round < 2; ++round) {
      const Four a = in[0], b = in[1], c = in[2], d = in[3];
      in[0] = Four{a[0], c[0], a[1], c[1]}, in[1] = Four{a[2], c[2], a[3], c[3]};
      in[2] = Four{b[0], d[0], b[1], d[1]}, in[3] = Four{b[2], d[2], b[3], d[3]};
    }
    for (int i = 0; i < 4; ++i) cpu::store(to + (k + i) * pitch, in[i]);
  }
}

/// Copies a slice of the block's weights into panels of `Width` columns. Columns past the last are zeros.
template <int Width>
void pack_weights(Element element, float* panels, const Matrices& weight, const Block& block, int first,
                  int count) {
  const int padded = ceil_div(block.columns, Width) * Width;
  if (weight.row == 1) {
    float line[kBlockColumns] = {};
    for (int k = 0; k < count; ++k) {
      read(element, line, address_of(element, weight, block.batch, block.column, first + k), 1,
           block.columns);
      for (int i = 0; i < padded; i += Width) std::copy_n(line + i, Width, panels + i * kSlice + k * Width);
    }
    return;
  }
  float rows[4][kSlice] = {};
  for (int column = 0; column < padded; column += 4) {
    for (int i = 0; i < 4; ++i) {
      if (column + i >= block.columns)
        std::fill_n(rows[i], count, 0.f);
      else
        read_row(element, rows[i], weight, block.batch, block.column + column + i, first, count);
    }
    transpose_four(panels + column / Width * Width * kSlice + column % Width, Width, rows, count);
  }
}

template <int Lanes>
void add_tile(float* sums, const float* x, const float* panel, int count) {
  Vector<float, Lanes> tile[kTileRows][2] = {}, left, right;
  for (int k = 0; k < count; ++k, panel += 2 * Lanes) {
    cpu::load(left, panel);
    cpu::load(right, panel + Lanes);
#pragma GCC unroll 6
    for (int row = 0; row < kTileRows; ++row) {
      tile[row][0] += x[row * kSlicePitch + k] * left;
      tile[row][1] += x[row * kSlicePitch + k] * right;
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kTileRows; ++i) {
    float* target = sums + i / 2 * kBlockColumns + i % 2 * Lanes;
    cpu::load(left, target);
    cpu::store(target, left + tile[i / 2][i % 2]);
  }
}

template <int Lanes>
void add_tiles(const Problem& p, const Matrices& weight, Element element, const Block& block,
               Buffers& buffers, Sums sums) {
  for (int first = 0; first < p.depth; first += kSlice) {
    const int count = std::min(kSlice, p.depth - first);
    // The last tile's spare rows hold older values, and their sums are not used.
    for (int row = 0; row < block.rows; ++row)
      read_row(p.element, buffers.x + row * kSlicePitch, p.x, block.batch, block.row + row, first, count);
    pack_weights<2 * Lanes>(element, buffers.weights, weight, block, first, count);
    for (int column = 0; column < block.columns; column += 2 * Lanes) {
      for (int row = 0; row < block.rows; row += kTileRows)
        add_tile<Lanes>(&sums[row][column], buffers.x + row * kSlicePitch, buffers.weights + column * kSlice,
                        count);
    }
  }
}

/// Reads the inputs of a row of `x` that multiply `count` stored columns of the weights, and pads them.
void read_inputs(const Problem& p, const WeightRows& weights, const Block& block, int row, int first,
                 int count, float* to) {
  const void* from = address_of(p.element, p.x, block.batch, block.row + row, 0);
  if (weights.holds_pairs) {
    std::memcpy(to, static_cast<const char*>(from) + first * sizeof(float), count * sizeof(float));
  } else if (const int32_t* order = weights.packing.column_order) {
    with_widening(p.element, from, [&](const auto* source, auto widen) {
      for (int i = 0; i < count; ++i) to[i] = widen(source[order[first + i] * p.x.column]);
    });
  } else {
    read_row(p.element, to, p.x, block.batch, block.row + row, first, count);
  }
  std::fill_n(to + count, -count & (kDotStep - 1), 0.f);
}

WeightRows rows_of(const Problem& p, const Matrices& weight, const Packing& packing, const Block& block) {
  const Element element = element_of(packing);
  const int64_t pitch = weight.row * (element == Element::kNone ? 1 : element == Element::kFloat32 ? 4 : 2);
  const auto* data = static_cast<const uint8_t*>(address_of(element, weight, block.batch, block.column, 0));
  const bool has_pairs =
      element == Element::kBFloat16 && p.element == element && p.x.column == 1 && p.depth % 2 == 0;
  if (has_pairs && multiplies_pairs())
    return {data, pitch, block.columns, p.depth / 2, {weight_formats::kFloat32}, true};
  return {data, pitch, block.columns, p.depth, packing, false};
}

void add_dots(const Problem& p, const WeightRows& weights, const Block& block, Buffers& buffers, Sums sums) {
  // Spare rows hold older values, and their sums are not used.
  const int room = block.rows == 1 ? 1 : few_rows(weights);
  if (block.rows <= room && weights.depth % kDotStep == 0 && weights.depth <= std::ssize(buffers.x) / room) {
    for (int row = 0; row < block.rows; ++row)
      read_inputs(p, weights, block, row, 0, weights.depth, buffers.x + row * weights.depth);
    return add_row_products(weights, buffers.x, block.rows, sums[0], kBlockColumns);
  }
  for (int first = 0; first < weights.depth; first += kDotSlice) {
    const int count = std::min(kDotSlice, weights.depth - first);
    for (int row = 0; row < block.rows; ++row)
      read_inputs(p, weights, block, row, first, count, buffers.x + row * kDotPitch);
    add_slice_products(weights, first, buffers.x, block.rows, sums[0], kBlockColumns);
  }
}

void sum_block(const Problem& p, const Matrices& weight, const Packing& packing, const Block& block,
               Buffers& buffers, Sums sums) {
  std::fill_n(sums[0], block.rows * kBlockColumns, 0.f);
  if (weight.column == 1) return add_dots(p, rows_of(p, weight, packing, block), block, buffers, sums);
  cpu::with_vectors(
      [&]<int Lanes>() { add_tiles<Lanes>(p, weight, element_of(packing), block, buffers, sums); });
}

template <typename Narrow>
void write_row(const Matrices& out, const Block& block, int row, const float* values, Narrow narrow) {
  auto* to = out.at<decltype(narrow(0.f))>(block.batch, block.row + row, block.column);
  if (out.column == 1) {
    std::transform(values, values + block.columns, to, narrow);
  } else {
    for (int i = 0; i < block.columns; ++i) to[i * out.column] = narrow(values[i]);
  }
}

void finish_block(const Problem& p, const Block& block, Buffers& buffers) {
  const Output& o = p.output;
  const Element result = o.widened ? Element::kFloat32 : p.element;
  cpu::with_vectors([&]<int>() {
    for (int row = 0; row < block.rows; ++row) {
      const auto add = [&](float* values, const Matrices& term, Element element) {
        if (!term.data) return;
        float line[kBlockColumns];
        read_row(element, line, term, block.batch, block.row + row, block.column, block.columns);
        for (int i = 0; i < block.columns; ++i) values[i] += line[i];
      };
      float *values = buffers.sums[row], *gate = buffers.gate_sums[row];
      add(values, o.bias, p.element);
      add(gate, o.gate_bias, p.element);
      for (int i = 0; i < block.columns; i += kRun)
        activate<kRun>(o.activation, (o.gated ? gate : values) + i);
      if (o.gated) std::transform(values, values + block.columns, gate, values, std::multiplies());
      add(values, o.residual, result);
      if (result == Element::kFloat32) write_row(o.out, block, row, values, [](float x) { return x; });
      if (result == Element::kFloat16)
        write_row(o.out, block, row, values, [](float x) { return cpu::narrow_to_half(x); });
      if (result == Element::kBFloat16)
        write_row(o.out, block, row, values, [](float x) { return cpu::narrow_to_bfloat16(x); });
    }
  });
}

}  // namespace

void run_on_cpu(const Problem& p, const Packing& weight, const Packing& gate) {
  const Output& o = p.output;
  const int row_blocks = ceil_div(o.rows, kBlockRows);
  const int rows = ceil_div(ceil_div(o.rows, row_blocks), kTileRows) * kTileRows;
  // Threads share out strips of `kRun` columns, and join their neighbouring strips into blocks.
  const int strips = ceil_div(o.columns, kRun);
  // A strip of one row costs about as much as one of four, since it waits for its weights.
  const int64_t multiplies = (int64_t{p.depth} + 16) * (std::min(rows, o.rows) + 3) * kRun;
  const int64_t least = ceil_div(kLeastMultiplies, multiplies);
  const int64_t most = std::max<int64_t>(kMostMultiplies / multiplies, kBlockColumns / kRun);
  cpu::parallel_shares(p.batch_count() * row_blocks * strips, least, most, [&](int64_t strip, int64_t end) {
    thread_local const auto buffers = std::make_unique<Buffers>();
    while (strip < end) {
      const int64_t batch = strip / strips / row_blocks;
      const int row = int(strip / strips % row_blocks) * rows, column = int(strip % strips) * kRun;
      const int columns = std::min<int64_t>({kBlockColumns, o.columns - column, (end - strip) * kRun});
      const Block block{{int(batch % p.batches.inner), int(batch / p.batches.inner)},
                        row,
                        column,
                        std::min(rows, o.rows - row),
                        columns};
      strip += ceil_div(columns, kRun);
      sum_block(p, p.weight, weight, block, *buffers, buffers->sums);
      if (o.gated) sum_block(p, p.gate, gate, block, *buffers, buffers->gate_sums);
      finish_block(p, block, *buffers);
    }
  });
}

}  // namespace nk::matmul
