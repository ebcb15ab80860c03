#include "tensor.h"

#include <algorithm>

#include "operations.h"

namespace nk::tensor {
namespace {

Type typeOf(const DLTensor& tensor) { return Type(typeKey(tensor.dtype.code, tensor.dtype.bits)); }

// Gives false, having done nothing, if this is no transposition or its sides are too short for tiles to pay.
template <class Word>
bool transpose(Gpu& gpu, const Walk& walk, Move<Word> move) {
  int dim = 0;
  while (dim < walk.ndim && walk.strides[dim].source != 1) ++dim;
  if (dim == 0 || dim == walk.ndim || walk.strides[0].target != 1) return false;
  if (std::min(walk.shape[0], walk.shape[dim]) < kTransposeTile / 4) return false;
  Transpose plan{move.target,     move.source, walk.shape[dim], walk.shape[0], walk.strides[dim],
                 walk.strides[0], walk};
  plan.matrices.shape[0] = plan.matrices.shape[dim] = 1;
  int64_t tiles =
      ceil_div<int64_t>(plan.rows, kTransposeTile) * ceil_div<int64_t>(plan.columns, kTransposeTile);
  gpu.launch(kernels::transpose, {.sizes = {sizeof(Word)}},
             {{walk.count / (plan.rows * plan.columns) * tiles}, kThreads}, plan);
  return true;
}

template <class Operation>
void forEachOnCpu(const Walk& walk, Operation operation) {
  const Offsets step = walk.strides[0];
  const int64_t length = walk.shape[0];
  for (int64_t first = 0; first < walk.count; first += length) {
    Offsets row = walk.offsets(first);
    for (int64_t i = 0; i < length; ++i) {
      operation.store(row.target + i * step.target, operation.load(row.source + i * step.source, first + i));
    }
  }
}

template <class Operation>
void forEach(Gpu* gpu, const Walk& walk, Operation operation) {
  if (!gpu) return forEachOnCpu(walk, operation);
  using Word = decltype(operation.load(0, 0));
  if constexpr (std::is_same_v<Operation, Move<Word>> && sizeof(Word) <= 8) {
    if (transpose(*gpu, walk, operation)) return;
  }
  ForEach<Operation> launch{walk, operation};
  const bool isSmall = walk.isSmall();
  for (int i = 0; isSmall && i + 1 < walk.ndim; ++i)
    launch.sizes[i] = Divisor(std::max<int>(walk.shape[i], 1));
  gpu->launch(kernelFor(operation), {.sizes = {isSmall ? 32 : 64}},
              {{ceil_div<int64_t>(walk.count, kThreads * kElementsPerThread)}, kThreads}, launch);
}

// Calls use(Word{}) with the unsigned type of this many bytes, up to 8.
template <class Use>
void withWord(int bytes, Use use) {
  if (bytes == 1) return use(uint8_t{});
  if (bytes == 2) return use(uint16_t{});
  if (bytes == 4) return use(uint32_t{});
  use(uint64_t{});
}

// Makes each `size` neighbours one element, if both tensors' rows are contiguous and aligned to that.
// `grouped` is how many of the tensors' own elements make one of the walk's already.
bool group(Walk& walk, const DLTensor& target, const DLTensor& source, int size, int grouped = 1) {
  auto elementOf = [&](const DLTensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.data) / (tensor.dtype.bits / 8 * grouped);
  };
  int64_t bits = walk.shape[0] | elementOf(target) | elementOf(source);
  for (int i = 1; i < walk.ndim; ++i) bits |= walk.strides[i].target | walk.strides[i].source;
  if (walk.strides[0].target != 1 || walk.strides[0].source != 1 || bits % size != 0) return false;
  walk.count /= size;
  walk.shape[0] /= size;
  for (int i = 1; i < walk.ndim; ++i)
    walk.strides[i] = {walk.strides[i].target / size, walk.strides[i].source / size};
  return true;
}

// Groups elements of one dtype as far as it can, and calls use(Word{}) with a type of a group's size.
template <class Use>
void withWidestWord(Walk& walk, const DLTensor& target, const DLTensor& source, Use use) {
  int bytes = target.dtype.bits / 8;
  for (int grouped = 1; bytes < 16 && group(walk, target, source, 2, grouped); grouped *= 2) bytes *= 2;
  bytes == 16 ? use(Bytes16{}) : withWord(bytes, use);
}

// Calls use(target, source). A long contiguous run comes in two parts, so that a few elements left over at
// its end do not keep the rest from being grouped.
template <class Use>
void withEvenParts(const DLTensor& target, const DLTensor& source, Use use) {
  constexpr int64_t kLargestGroup = 16, kWorthTwoLaunches = 1 << 21;
  Walk walk(target, source);
  int64_t rest = walk.count % kLargestGroup, unit = 1;
  bool contiguous = walk.ndim == 1 && walk.strides[0].target == 1 && walk.strides[0].source == 1;
  if (!contiguous || rest == 0 || walk.count < kWorthTwoLaunches) return use(target, source);
  auto usePart = [&](int64_t start, int64_t count) {
    auto partOf = [&](const DLTensor& whole) {
      void* data = static_cast<char*>(whole.data) + start * (whole.dtype.bits / 8);
      return DLTensor{data, whole.device, 1, whole.dtype, &count, &unit, 0};
    };
    use(partOf(target), partOf(source));
  };
  usePart(0, walk.count - rest);
  usePart(walk.count - rest, rest);
}

void copyPart(Gpu* gpu, const DLTensor& target, const DLTensor& source) {
  Walk walk(target, source);
  Type to = typeOf(target), from = typeOf(source);
  auto run = [&](auto operation) {
    operation.target = target.data;
    operation.source = source.data;
    forEach(gpu, walk, operation);
  };
  if (to == from)
    return withWidestWord(walk, target, source, [&](auto word) { run(Move<decltype(word)>{}); });
  auto common = [&]<class ToWord, Type To, class FromWord, Type From>(
                    CommonCast<ToWord, To, FromWord, From, 1> single) {
    if (to != To || from != From) return false;
    group(walk, target, source, 4) ? run(CommonCast<ToWord, To, FromWord, From, 4>{}) : run(single);
    return true;
  };
  if (common(CommonCast<__half, kFloat16, uint32_t, kFloat32, 1>{})) return;
  if (common(CommonCast<__nv_bfloat16, kBfloat16, uint32_t, kFloat32, 1>{})) return;
  if (common(CommonCast<float, kFloat32, uint16_t, kFloat16, 1>{})) return;
  if (common(CommonCast<float, kFloat32, uint16_t, kBfloat16, 1>{})) return;
  withWord(source.dtype.bits / 8, [&](auto word) { run(Cast<decltype(word)>{{}, to, from}); });
}

}  // namespace

void copy(Gpu* gpu, const DLTensor& target, const DLTensor& source) {
  withEvenParts(target, source, [&](const DLTensor& to, const DLTensor& from) { copyPart(gpu, to, from); });
}

void fill(Gpu* gpu, const DLTensor& target, double value) {
  alignas(Bytes16) unsigned char pattern[sizeof(Bytes16)] = {};
  store(typeOf(target), pattern, 0, value);
  const size_t bytes = target.dtype.bits / 8;
  for (size_t i = 0; i < sizeof pattern; ++i) pattern[i] = pattern[i % bytes];
  withEvenParts(target, target, [&](const DLTensor& part, const DLTensor&) {
    Walk walk(part, part);
    withWidestWord(walk, part, part, [&](auto word) {
      memcpy(&word, pattern, sizeof word);
      forEach(gpu, walk, Fill<decltype(word)>{part.data, word});
    });
  });
}

void randn(Gpu* gpu, const DLTensor& target, int64_t seed) {
  Walk walk(target, target);
  const Normal normal{target.data, typeOf(target), split_mix(seed)};
  const bool isCommon = normal.type == kFloat32 || normal.type == kFloat16 || normal.type == kBfloat16;
  if (isCommon && group(walk, target, target, 4)) return forEach(gpu, walk, FourNormals{normal});
  forEach(gpu, walk, normal);
}

void publish(Gpu& gpu, const DLTensor& source, void* target, uint32_t* flag) {
  const int bytes = Walk(source, source).count * (source.dtype.bits / 8);
  const int wordBytes = 1 << std::countr_zero(reinterpret_cast<uintptr_t>(source.data) | bytes | 16);
  const int words = bytes / wordBytes;
  gpu.launch(kernels::publish, {.sizes = {wordBytes}}, {{1}, std::min(words, 1024)},
             {flag, target, source.data, words});
}

}  // namespace nk::tensor
