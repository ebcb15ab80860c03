// The ops that work along one dimension: reductions, normalization, sorting and indexing.
#include <optional>

#include "op.h"
#include "ops/indexing/indexing.h"
#include "ops/normalize/normalize.h"
#include "ops/reduce/reduce.h"
#include "ops/sort/sort.h"
#include "ops/tensor/tensor.h"

namespace nk::builtin {

namespace {

// Converts to a pointer that is null if the tensor was left out.
class Optional {
 public:
  explicit Optional(OptionalTensor tensor) {
    if (tensor) tensor_ = tensor->toDLTensor();
  }
  operator const DLTensor*() const { return tensor_ ? &*tensor_ : nullptr; }

 private:
  std::optional<DLTensor> tensor_;
};

void sum(Device& device, Tensor out, Tensor x, int dim, bool averages) {
  reduce::sum(gpuOf(device), out.toDLTensor(), x.toDLTensor(), dim, averages);
}

void extreme(Device& device, OptionalTensor values, OptionalTensor indices, Tensor x, int dim, bool largest) {
  reduce::extreme(gpuOf(device), Optional(values), Optional(indices), x.toDLTensor(), dim, largest);
}

void cumsum(Device& device, Tensor out, Tensor x, int dim) {
  reduce::cumsum(gpuOf(device), out.toDLTensor(), x.toDLTensor(), dim);
}

void normalizeLines(Device& device, Tensor out, Tensor x, int dim, int method, OptionalTensor weight,
                    OptionalTensor bias, double epsilon) {
  normalize::normalize(gpuOf(device), static_cast<normalize::Method>(method), out.toDLTensor(),
                       x.toDLTensor(), dim, Optional(weight), Optional(bias), epsilon);
}

void rope(Device& device, Tensor out, Tensor x, Tensor cos, Tensor sin, bool interleaved) {
  normalize::rope(gpuOf(device), out.toDLTensor(), x.toDLTensor(), cos.toDLTensor(), sin.toDLTensor(),
                  interleaved);
}

void sortLines(Device& device, Tensor values, Tensor indices, Tensor x, int dim, bool descending) {
  sort::sort(gpuOf(device), values.toDLTensor(), indices.toDLTensor(), x.toDLTensor(), dim, descending);
}

template <auto Operation>
void readIndexed(Device& device, Tensor out, Tensor x, int dim, Tensor indices) {
  device.checkingIndices([&](IndexFault* fault) {
    Operation(gpuOf(device), out.toDLTensor(), x.toDLTensor(), dim, indices.toDLTensor(), fault);
  });
}

// `out` is either `x` itself or clear of it.
void scatter(Device& device, Tensor out, Tensor x, int dim, Tensor indices, Tensor source) {
  if (out.data() != x.data() && x.numel() > 0) tensor::copy(gpuOf(device), out.toDLTensor(), x.toDLTensor());
  device.checkingIndices([&](IndexFault* fault) {
    indexing::scatter(gpuOf(device), out.toDLTensor(), dim, indices.toDLTensor(), source.toDLTensor(), fault);
  });
}

}  // namespace

void defineLineOps(Exports& ops) {
  define(ops, "sum", sum);
  define(ops, "extreme", extreme);
  define(ops, "cumsum", cumsum);
  define(ops, "normalize", normalizeLines);
  define(ops, "rope", rope);
  define(ops, "sort", sortLines);
  define(ops, "gather", readIndexed<indexing::gather>);
  define(ops, "index_select", readIndexed<indexing::select>);
  define(ops, "scatter", scatter);
}

}  // namespace nk::builtin
