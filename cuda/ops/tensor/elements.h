// Reading and writing one element of any dtype, with the same results on the CPU and the GPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <dlpack/dlpack.h>

#include <cstdint>
#include <cstring>

#include "primitives/arithmetic.h"

namespace nk::tensor {

constexpr int typeKey(int code, int bits) { return code | bits << 8; }

enum Type : int {
  kBool = typeKey(kDLBool, 8),
  kInt8 = typeKey(kDLInt, 8),
  kInt16 = typeKey(kDLInt, 16),
  kInt32 = typeKey(kDLInt, 32),
  kInt64 = typeKey(kDLInt, 64),
  kUint8 = typeKey(kDLUInt, 8),
  kUint16 = typeKey(kDLUInt, 16),
  kUint32 = typeKey(kDLUInt, 32),
  kUint64 = typeKey(kDLUInt, 64),
  kFloat8E4M3 = typeKey(kDLFloat8_e4m3fn, 8),
  kFloat8E5M2 = typeKey(kDLFloat8_e5m2, 8),
  kFloat16 = typeKey(kDLFloat, 16),
  kBfloat16 = typeKey(kDLBfloat, 16),
  kFloat32 = typeKey(kDLFloat, 32),
  kFloat64 = typeKey(kDLFloat, 64),
};

template <class T>
NK_ANYWHERE T& at(void* data, int64_t index) {
  return static_cast<T*>(data)[index];
}

// The value whose bytes are the low ones of `bits`.
template <class T>
NK_ANYWHERE T fromBits(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A float becomes an integer by truncation, NaN as 0, saturating at 64 bits. Narrower integers then wrap.
template <class T>
NK_ANYWHERE uint64_t integerBits(T value, bool toUint64) {
  if constexpr (T(0.5) != T(0)) {
    if (value != value) return 0;
    if (value <= T(-0x1p63)) return uint64_t{1} << 63;
    if (value < 0) return static_cast<int64_t>(value);
    if (value >= T(toUint64 ? 0x1p64 : 0x1p63)) return UINT64_MAX >> !toUint64;
  }
  return static_cast<uint64_t>(value);
}

// Floats round to nearest even. Overflow gives infinity, or NaN in float8_e4m3fn, which has none.
template <class T>
NK_ANYWHERE void store(Type type, void* data, int64_t index, T value) {
  constexpr bool kSingle = sizeof(T) == sizeof(float);
  switch (type) {
    case kFloat32:
      at<float>(data, index) = static_cast<float>(value);
      break;
    case kFloat64:
      at<double>(data, index) = static_cast<double>(value);
      break;
    case kFloat16:
      at<__half>(data, index) = kSingle ? __float2half(value) : __double2half(value);
      break;
    case kBfloat16:
      at<__nv_bfloat16>(data, index) = kSingle ? __float2bfloat16(value) : __double2bfloat16(value);
      break;
    case kFloat8E4M3:
    case kFloat8E5M2:
      at<uint8_t>(data, index) =
          __nv_cvt_double_to_fp8(value, __NV_NOSAT, type == kFloat8E4M3 ? __NV_E4M3 : __NV_E5M2);
      break;
    case kBool:
      at<uint8_t>(data, index) = value != 0;
      break;
    case kInt8:
    case kUint8:
      at<uint8_t>(data, index) = integerBits(value, false);
      break;
    case kInt16:
    case kUint16:
      at<uint16_t>(data, index) = integerBits(value, false);
      break;
    case kInt32:
    case kUint32:
      at<uint32_t>(data, index) = integerBits(value, false);
      break;
    case kInt64:
    case kUint64:
      at<uint64_t>(data, index) = integerBits(value, type == kUint64);
  }
}

// Reads an element's bits as a float, double, int64_t or uint64_t, whichever holds it exactly, and stores
// that.
NK_ANYWHERE void convert(Type to, void* target, int64_t index, Type from, uint64_t bits) {
  float single = 0;
  int64_t integer = 0;
  switch (from) {
    case kFloat64:
      return store(to, target, index, fromBits<double>(bits));
    case kUint64:
      return store(to, target, index, fromBits<uint64_t>(bits));
    case kFloat32:
      single = fromBits<float>(bits);
      break;
    case kFloat16:
      single = __half2float(__half_raw{static_cast<uint16_t>(bits)});
      break;
    case kBfloat16:
      single = fromBits<float>(bits << 16);
      break;
    case kFloat8E4M3:
    case kFloat8E5M2:
      single = __half2float(
          __nv_cvt_fp8_to_halfraw(fromBits<uint8_t>(bits), from == kFloat8E4M3 ? __NV_E4M3 : __NV_E5M2));
      break;
    case kBool:
      single = fromBits<uint8_t>(bits) != 0;
      break;
    case kInt8:
      single = fromBits<int8_t>(bits);
      break;
    case kUint8:
      single = fromBits<uint8_t>(bits);
      break;
    case kInt16:
    case kUint16:
    case kInt32:
    case kUint32:
    case kInt64:
      integer = from == kInt16    ? fromBits<int16_t>(bits)
                : from == kUint16 ? fromBits<uint16_t>(bits)
                : from == kInt32  ? fromBits<int32_t>(bits)
                : from == kUint32 ? int64_t{fromBits<uint32_t>(bits)}
                                  : fromBits<int64_t>(bits);
      return store(to, target, index, integer);
  }
  store(to, target, index, single);
}

}  // namespace nk::tensor
