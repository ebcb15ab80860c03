// out = x + 1, on contiguous numbers of any dtype. Integers wrap around.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::add_one {

struct Params {
  void* out;
  const void* x;
  int64_t count;
  DLDataType dtype;
};

inline constexpr int kBytesPerThread = 16;

// float32 has a kernel of its own, which spends no time on finding the dtype.
NK_DECLARE_KERNEL(add_one, Params)
NK_DECLARE_KERNEL(add_one_any, Params)

/// A null `gpu` means the CPU.
void run(Gpu* gpu, const Params& p);

template <__nv_fp8_interpretation_t Format>
struct Float8 {
  uint8_t bits;
};

template <typename Number>
NK_ANYWHERE Number plus_one(Number x) {
  return x + 1;
}

NK_ANYWHERE __half plus_one(__half x) { return __float2half(__half2float(x) + 1); }

NK_ANYWHERE __nv_bfloat16 plus_one(__nv_bfloat16 x) { return __float2bfloat16(__bfloat162float(x) + 1); }

template <__nv_fp8_interpretation_t Format>
NK_ANYWHERE Float8<Format> plus_one(Float8<Format> x) {
  const float value = __half2float(__nv_cvt_fp8_to_halfraw(x.bits, Format));
  return {__nv_cvt_float_to_fp8(value + 1, __NV_NOSAT, Format)};
}

/// Calls `use(Number{})` with the type of a dtype. A signed integer has the same sum's bits as an unsigned
/// one.
template <typename Use>
NK_ANYWHERE void with_type(DLDataType dtype, Use use) {
  if (dtype.code == kDLFloat8_e4m3fn) return use(Float8<__NV_E4M3>{});
  if (dtype.code == kDLFloat8_e5m2) return use(Float8<__NV_E5M2>{});
  if (dtype.code == kDLBfloat) return use(__nv_bfloat16{});
  const bool is_float = dtype.code == kDLFloat;
  if (dtype.bits == 64) return is_float ? use(double{}) : use(uint64_t{});
  if (dtype.bits == 32) return is_float ? use(float{}) : use(uint32_t{});
  if (dtype.bits == 16) return is_float ? use(__half{}) : use(uint16_t{});
  use(uint8_t{});
}

}  // namespace nk::add_one
