// Defines the kernels that kernel.h declares, and orders each after the one before it in its stream.
#pragma once

#include "kernel.h"
#include "primitives/numeric.cuh"

namespace nk {

// From sm_90 on, kernels are launched with programmatic dependent launch (PDL), so a kernel may start while
// the previous one is still running.

/// Waits until the stream's earlier kernels have finished and their writes are visible. Every kernel must
/// call this before it reads or writes global memory.
__device__ __forceinline__ void wait_for_earlier_kernels() {
  if constexpr (kArchitecture.has_dependent_launch()) asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// Lets the stream's next kernel start, and run as far as its `wait_for_earlier_kernels`.
__device__ __forceinline__ void let_next_kernel_start() {
  if constexpr (kArchitecture.has_dependent_launch()) asm volatile("griddepcontrol.launch_dependents;");
}

/// The opening of a kernel that has nothing to do while it waits.
__device__ __forceinline__ void follow_earlier_kernels() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

}  // namespace nk

/// Defines `kernels::name` as a call of the device function `body` on the kernel's parameter. `bounds` is a
/// `__launch_bounds__(...)`, or empty. Any further arguments are the variant's sizes, and `body`'s template
/// arguments.
#define NK_KERNEL(name, bounds, body, ...) \
  NK_ENTRY(name, NK_SYMBOL(nk_##name __VA_OPT__(, ) __VA_ARGS__), bounds, body __VA_OPT__(<__VA_ARGS__>))

/// As NK_KERNEL, for float16 and, where the architecture has it, bfloat16. The element type is `body`'s first
/// template argument.
#define NK_16_BIT_KERNELS(name, bounds, body, ...)                  \
  NK_TYPED_ENTRY(name, _f16, ::nk::Half, bounds, body, __VA_ARGS__) \
  NK_IF_BFLOAT16(NK_TYPED_ENTRY(name, _bf16, ::nk::BFloat16, bounds, body, __VA_ARGS__))

#define NK_ENTRY(name, symbol, bounds, ...)                                                                 \
  extern "C" __global__ void bounds symbol(const __grid_constant__ decltype(kernels::name)::Parameters p) { \
    __VA_ARGS__(p);                                                                                         \
  }
#define NK_TYPED_ENTRY(name, suffix, Type, bounds, body, ...)                     \
  NK_ENTRY(name, NK_SYMBOL(nk_##name##suffix __VA_OPT__(, ) __VA_ARGS__), bounds, \
           body<Type __VA_OPT__(, ) __VA_ARGS__>)

// Joins a name and up to two sizes with underscores.
#define NK_SYMBOL(...) NK_FOURTH(__VA_ARGS__, NK_JOIN_3, NK_JOIN_2, NK_JOIN_1, )(__VA_ARGS__)
#define NK_FOURTH(first, second, third, fourth, ...) fourth
#define NK_JOIN_1(a) a
#define NK_JOIN_2(a, b) a##_##b
#define NK_JOIN_3(a, b, c) a##_##b##_##c

#if __CUDA_ARCH__ >= 800
#define NK_IF_BFLOAT16(...) __VA_ARGS__
#else
#define NK_IF_BFLOAT16(...)
#endif
