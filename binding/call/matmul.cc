// Describes tensors to the matmul kernels, which know rows, columns and two batch axes.
#include "matmul.h"

#include <algorithm>
#include <array>

#include "ops/matmul/matmul.h"
#include "ops/quantized/product.h"
#include "os/failure.h"
#include "pack_gpu.h"

namespace nk {

namespace {

using matmul::Matrices;
using matmul::Problem;

enum Role { kX, kOut, kResidual, kWeight, kGate, kBias, kGateBias, kRoles };

// An axis of the result, with each tensor's stride along it.
struct Axis {
  int64_t size = 1;
  std::array<int64_t, kRoles> strides{};
};

// The result's axes other than its columns: the rows first, and then the batch axes from the innermost.
struct Axes {
  // Joins the axis to the previous one, if every tensor steps through both as through one.
  void add(const Axis& axis) {
    if (axis.size == 1) return;
    Axis& last = list[count - 1];
    bool joins = last.size <= matmul::kMaxExtent / axis.size;
    for (int role = 0; role < kRoles; ++role) joins &= axis.strides[role] == last.strides[role] * last.size;
    if (count == 1 && last.size == 1 && axis.strides[kWeight] == 0)
      last = axis;
    else if (joins)
      last.size *= axis.size;
    else
      list[count++] = axis;
  }

  Axis list[kMaxDimensions + 1];
  int count = 1;
};

// The stride of the dimension that is `back` from the end, or 0 where the tensor broadcasts.
int64_t strideFromEnd(const TensorView* tensor, int back) {
  const int dim = tensor ? tensor->ndim - back : -1;
  return dim >= 0 && tensor->shape[dim] > 1 ? tensor->strides[dim] : 0;
}

int extentOf(int64_t size) {
  if (size <= matmul::kMaxExtent) return int(size);
  throw Failure("INVALID_ARGUMENT", "A matrix product takes dimensions of up to " +
                                        std::to_string(matmul::kMaxExtent) + " elements, but one has " +
                                        std::to_string(size) + ". Split the tensor along it.");
}

// Of a tensor of floats, unless `given` is present.
formats::Packing packingOf(const TensorView* tensor, const formats::Packing* given) {
  if (given) return *given;
  const Element element = tensor ? elementOf(tensor->dtype) : Element::kFloat32;
  if (element == Element::kFloat32) return {weight_formats::kFloat32};
  return {element == Element::kFloat16 ? weight_formats::kFloat16 : weight_formats::kBfloat16};
}

void run(Device& device, const Problem& problem, const formats::Packing& weight, const formats::Packing& gate,
         int64_t request) {
  Gpu* gpu = gpuOf(device);
  if (!gpu) return matmul::run_on_cpu(problem, weight, gate);
  if (formats::codes_of(weight.format) != formats::Codes::kPlain)
    return quantized::multiply(*gpu, problem, weight, matmul::Tiling::decode(request));
  const std::optional<matmul::Plan> plan =
      matmul::make_plan(gpu->traits, problem, matmul::Tiling::decode(request));
  if (!plan) throw Failure("INVALID_ARGUMENT", "No kernel of the kind asked for fits this matrix product.");
  matmul::run(*gpu, *plan);
}

void multiply(const std::array<const TensorView*, kRoles>& tensors, const Axes& axes, const Axis& columns,
              const Axis& depth, const LinearTerms& terms, int64_t request) {
  const TensorView& target = *tensors[kOut];
  const Axis &rows = axes.list[0], &inner = axes.list[1], &outer = axes.list[2];
  // Batch axes beyond the two that kernels take are rare, and get a launch for each index.
  int64_t launches = 1;
  for (int i = 3; i < axes.count; ++i) launches *= axes.list[i].size;
  for (int64_t launch = 0; launch < launches; ++launch) {
    const auto matrices = [&](Role role, const Axis& down, const Axis& across) -> Matrices {
      if (!tensors[role]) return {};
      int64_t offset = 0, rest = launch;
      for (int i = 3; i < axes.count; rest /= axes.list[i++].size)
        offset += rest % axes.list[i].size * axes.list[i].strides[role];
      return {tensors[role]->data() + offset * (tensors[role]->dtype.bits / 8), down.strides[role],
              across.strides[role], inner.strides[role], outer.strides[role]};
    };
    run(target.storage->device,
        {.element = elementOf(tensors[kX]->dtype),
         .x = matrices(kX, rows, depth),
         .weight = matrices(kWeight, columns, depth),
         .gate = matrices(kGate, columns, depth),
         .output = {.out = matrices(kOut, rows, columns),
                    .residual = matrices(kResidual, rows, columns),
                    .bias = matrices(kBias, rows, columns),
                    .gate_bias = matrices(kGateBias, rows, columns),
                    .rows = extentOf(rows.size),
                    .columns = extentOf(columns.size),
                    .activation = terms.activation,
                    .gated = tensors[kGate] != nullptr,
                    .widened = target.dtype.bits > tensors[kX]->dtype.bits},
         .depth = extentOf(depth.size),
         .batches = {extentOf(inner.size), extentOf(outer.size)},
         .has_constant_weights = matmul::promises_constant_weights(request)},
        packingOf(tensors[kWeight], terms.weightPacking), packingOf(tensors[kGate], terms.gatePacking),
        request);
  }
}

}  // namespace

Element elementOf(DLDataType dtype) {
  if (dtype.code == kDLBfloat) return Element::kBFloat16;
  return dtype.bits == 16 ? Element::kFloat16 : Element::kFloat32;
}

bool hasProductKernels(DLDataType dtype) {
  return dtype.code == kDLBfloat || (dtype.code == kDLFloat && (dtype.bits == 16 || dtype.bits == 32));
}

void matrixProduct(const TensorView& target, const TensorView& left, const TensorView& right,
                   int64_t request) {
  if (target.numel() == 0) return;
  // A vector is a matrix of one row on the left, and of one column on the right. The result lacks that axis.
  const int hasRows = left.ndim > 1, hasColumns = right.ndim > 1;
  Axis depth{left.shape[left.ndim - 1]}, columns;
  depth.strides[kX] = strideFromEnd(&left, 1);
  depth.strides[kWeight] = strideFromEnd(&right, 1 + hasColumns);
  if (hasColumns) {
    columns.size = target.shape[target.ndim - 1];
    columns.strides[kOut] = strideFromEnd(&target, 1);
    columns.strides[kWeight] = strideFromEnd(&right, 1);
  }
  Axes axes;
  for (int back = 1 + hasColumns; back <= target.ndim; ++back) {
    const int factorBack = back + 2 - hasRows - hasColumns;
    Axis axis{target.shape[target.ndim - back]};
    axis.strides[kOut] = strideFromEnd(&target, back);
    axis.strides[kX] = strideFromEnd(&left, factorBack);
    axis.strides[kWeight] = factorBack > 2 ? strideFromEnd(&right, factorBack) : 0;
    axes.add(axis);
  }
  multiply({&left, &target, nullptr, &right}, axes, columns, depth, {}, request);
}

void linear(const TensorView& target, const TensorView& x, const TensorView& weight, const LinearTerms& terms,
            int64_t request) {
  if (target.numel() == 0) return;
  const std::array<const TensorView*, kRoles> tensors{&x,         &target,    terms.residual, &weight,
                                                      terms.gate, terms.bias, terms.gateBias};
  Axis depth{x.shape[x.ndim - 1]}, columns{target.shape[target.ndim - 1]};
  for (Role role : {kX, kWeight, kGate}) depth.strides[role] = strideFromEnd(tensors[role], 1);
  for (Role role : {kWeight, kGate}) columns.strides[role] = strideFromEnd(tensors[role], 2);
  for (Role role : {kOut, kResidual, kBias, kGateBias})
    columns.strides[role] = strideFromEnd(tensors[role], 1);
  Axes axes;
  for (int back = 2; back <= target.ndim; ++back) {
    Axis axis{target.shape[target.ndim - back]};
    for (Role role : {kX, kOut, kResidual}) axis.strides[role] = strideFromEnd(tensors[role], back);
    axes.add(axis);
  }
  multiply(tensors, axes, columns, depth, terms, request);
}

}  // namespace nk
