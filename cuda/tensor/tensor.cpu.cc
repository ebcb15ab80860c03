#include "tensor/exports.h"
#include "tensor/operations.h"

namespace nk::tensor {

template <class Element>
void forEach(const Walk& walk, const DLTensor&, Element element) {
  const Offsets step = walk.strides[0];
  const int64_t length = walk.shape[0];
  for (int64_t first = 0; first < walk.count; first += length) {
    Offsets row = walk.offsets(first);
    for (int64_t i = 0; i < length; ++i) {
      element.store(row.target + i * step.target, element.load(row.source + i * step.source, first + i));
    }
  }
}

}  // namespace nk::tensor
