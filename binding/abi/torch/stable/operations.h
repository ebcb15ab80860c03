// The ATen operations that allocate or write. They enqueue on the current stream of the tensor's device.
#pragma once

#include "core/device.h"
#include "views.h"

namespace nk::torch {

// What a factory function was told; the rest comes from a model tensor.
struct TensorOptions {
  std::optional<int32_t> dtype, layout;
  Device* device = nullptr;
};

// Without a model, the defaults are torch's: float32, on the CPU.
TensorView empty(Sizes shape, const TensorOptions& options, const TensorView* model = nullptr);
TensorView emptyStrided(Sizes shape, Sizes strides, const TensorOptions& options);
TensorView emptyLike(const TensorView& tensor, const TensorOptions& options = {},
                     std::optional<int32_t> memoryFormat = {});

TensorView filled(const TensorView& tensor, double value);
// Broadcasts and casts `source`. A copy between devices waits for their streams.
TensorView copyInto(const TensorView& target, const TensorView& source);
// These three give the tensor itself, or a view of it, when they can.
TensorView convert(const TensorView& tensor, const TensorOptions& options,
                   std::optional<int32_t> memoryFormat, bool alwaysCopy);
TensorView reshape(const TensorView& tensor, Sizes shape);
TensorView flatten(const TensorView& tensor, int64_t first, int64_t last);

// `amounts` has a before and an after for each dimension, from the last one backwards.
TensorView pad(const TensorView& tensor, Sizes amounts, double value);

}  // namespace nk::torch
