// The GPU as host planning sees it: its limits, and the calls that enqueue work on its current stream.
// The binding implements this over the CUDA driver. Every call throws if it fails.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <type_traits>

#include "kernel.h"

namespace nk {

struct DeviceTraits {
  Architecture architecture;
  int multiprocessors;
  int shared_bytes_per_block;
  int shared_bytes_per_multiprocessor;
  int l2_bytes;
};

struct Grid {
  int64_t x, y = 1;
};

struct LaunchShape {
  Grid blocks;
  int threads;
  /// Dynamic shared memory. A kernel that has any must have no static shared memory.
  int shared_bytes = 0;
  /// A cooperative launch starts only when all of its blocks fit at once, so they may wait for each other.
  bool cooperative = false;
  /// Hopper only: this many neighbouring blocks in x, up to 8, run at once as a thread block cluster.
  int cluster = 1;
};

/// One axis of a tensor that TMA reads.
struct TensorAxis {
  /// Coordinates outside the extent, negative ones too, read as zeros.
  int64_t extent;
  /// In elements: 1 for the innermost axis, and a multiple of 8 for the others.
  int64_t stride;
  /// How many elements one load takes along this axis.
  int box = 1;
};

class Gpu {
 public:
  explicit Gpu(const DeviceTraits& traits) : traits(traits) {}
  virtual ~Gpu() = default;

  template <typename Parameters>
  void launch(const Kernel<Parameters>& kernel, const Variant& variant, const LaunchShape& shape,
              const std::type_identity_t<Parameters>& parameters) {
    enqueue(kernel.name, variant, shape, &parameters);
  }

  virtual void zero(void* memory, size_t bytes) = 0;

  /// Uninitialised device memory. The work that is enqueued while the pointer is held may use it.
  virtual std::shared_ptr<void> scratch(size_t bytes) = 0;

  /// Describes a tensor of 16-bit elements to TMA, innermost axis first. If `swizzles` is set, loads arrive
  /// in the swizzled tile layout, and the innermost box must be `kPanelColumns`.
  virtual TensorMap tensor_map(const void* data, std::initializer_list<TensorAxis> axes, bool swizzles) = 0;

  const DeviceTraits traits;

 private:
  virtual void enqueue(const char* kernel, const Variant& variant, const LaunchShape& shape,
                       const void* parameters) = 0;
};

}  // namespace nk
