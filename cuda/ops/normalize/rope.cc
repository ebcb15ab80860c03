#include "rope.h"

#include <vector>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "lines/buffers.h"
#include "normalize.h"

namespace nk::normalize {

namespace {

using namespace lines;

template <typename Number>
void rotate_on_cpu(const Rope& rope, const DLTensor* const (&tensors)[4]) {
  cpu::parallel_for(rope.batch.count, grain_for(2 * rope.length), [&](int64_t begin, int64_t end) {
    const int pairs = rope.pairs;
    std::vector<Number> buffer(rope.length + 2 * pairs);
    Number *const x = buffer.data(), *const cos = x + rope.length, *const sin = cos + pairs;
    for (int64_t number = begin; number < end; ++number) {
      const Offsets<4> line = rope.batch.offsets(number);
      auto fetch = [&](Number* target, Rope::Role role, int count) {
        read(target, *tensors[role], line.of[role], rope.steps.of[role], count);
      };
      fetch(x, Rope::kX, rope.length);
      fetch(cos, Rope::kCos, pairs);
      fetch(sin, Rope::kSin, pairs);
      cpu::with_vectors([=, interleaved = rope.interleaved]<int> {
        auto turn = [&](int i, Number& a, Number& b) {
          const Number turned = a * cos[i] - b * sin[i];
          b = b * cos[i] + a * sin[i];
          a = turned;
        };
        if (interleaved) {
          for (int i = 0; i < pairs; ++i) turn(i, x[2 * i], x[2 * i + 1]);
        } else {
          for (int i = 0; i < pairs; ++i) turn(i, x[i], x[pairs + i]);
        }
      });
      write(x, *tensors[Rope::kOut], line.of[Rope::kOut], rope.steps.of[Rope::kOut], rope.length);
    }
  });
}

}  // namespace

void rope(Gpu* gpu, const DLTensor& out, const DLTensor& x, const DLTensor& cos, const DLTensor& sin,
          bool interleaved) {
  const DLTensor* const tensors[] = {&x, &out, &cos, &sin};
  // The strides of a dimension that is counted from the end. They are zero where a tensor is broadcast.
  auto strides_of = [&](int from_end) {
    Offsets<4> strides{};
    for (int role = 0; role < 4; ++role) {
      const int dim = tensors[role]->ndim - from_end;
      if (dim >= 0 && tensors[role]->shape[dim] != 1) strides.of[role] = tensors[role]->strides[dim];
    }
    return strides;
  };
  Rope rope{.steps = strides_of(1),
            .data = {x.data, out.data, cos.data, sin.data},
            .length = static_cast<int>(x.shape[x.ndim - 1]),
            .pairs = static_cast<int>(cos.shape[cos.ndim - 1]),
            .interleaved = interleaved,
            .has_wider_angles = cos.dtype.bits > x.dtype.bits};
  for (int from_end = 2; from_end <= x.ndim; ++from_end)
    rope.batch.add_outer(x.shape[x.ndim - from_end], strides_of(from_end));
  if (rope.batch.count == 0 || rope.length == 0) return;
  const Kind kind = kind_of(x.dtype);
  if (!gpu)
    return kind == kFloat64 ? rotate_on_cpu<double>(rope, tensors) : rotate_on_cpu<float>(rope, tensors);

  rope.rotating_threads = ceil_div(rope.pairs, Rope::kPairsPerThread);
  rope.line_threads =
      rope.rotating_threads + ceil_div(rope.length - 2 * rope.pairs, 2 * Rope::kPairsPerThread);
  gpu->launch(kernels::rope, {.sizes = {kind}},
              {{ceil_div<int64_t>(rope.batch.count * rope.line_threads, Rope::kThreads)}, Rope::kThreads},
              rope);
}

}  // namespace nk::normalize
