// How host code and device code agree on a kernel.
//
// They are compiled apart: device code once for each GPU architecture, into a pack, and host code once for
// each platform. So a header that both include declares each kernel by name, with the struct that is its one
// parameter. A .cu file defines the kernel with a macro of kernel.cuh, and the host starts it with
// `Gpu::launch`.
#pragma once

#include "primitives/arithmetic.h"
#include "primitives/hardware.h"

namespace nk {

enum class Element { kFloat16, kBFloat16, kFloat32, kNone };

/// Picks one instantiation of a kernel template. Its symbol is the kernel's name followed by the element type
/// and the sizes that are not zero: `nk_portable_attention_bf16_128`.
struct Variant {
  Element element = Element::kNone;
  int sizes[2] = {};
};

template <typename ParameterStruct>
struct Kernel {
  using Parameters = ParameterStruct;
  const char* name;
};

/// Declares `kernels::name` in the current namespace. The last argument is the parameter's type.
#define NK_DECLARE_KERNEL(name, ...)                      \
  namespace kernels {                                     \
  inline constexpr ::nk::Kernel<__VA_ARGS__> name{#name}; \
  }

}  // namespace nk
