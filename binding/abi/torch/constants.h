// The numbers that torch gives its enumerations. Kernels that target 2.9 have some of them compiled in.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <span>
#include <string_view>

// Name, torch's number, DLPack's type code, bits. Packed float4 pairs count as one 8-bit element.
#define NK_TORCH_DTYPES(X)                      \
  X(uint8, 0, kDLUInt, 8)                       \
  X(int8, 1, kDLInt, 8)                         \
  X(int16, 2, kDLInt, 16)                       \
  X(int32, 3, kDLInt, 32)                       \
  X(int64, 4, kDLInt, 64)                       \
  X(float16, 5, kDLFloat, 16)                   \
  X(float32, 6, kDLFloat, 32)                   \
  X(float64, 7, kDLFloat, 64)                   \
  X(complex32, 8, kDLComplex, 32)               \
  X(complex64, 9, kDLComplex, 64)               \
  X(complex128, 10, kDLComplex, 128)            \
  X(bool, 11, kDLBool, 8)                       \
  X(bfloat16, 15, kDLBfloat, 16)                \
  X(float8_e5m2, 23, kDLFloat8_e5m2, 8)         \
  X(float8_e4m3fn, 24, kDLFloat8_e4m3fn, 8)     \
  X(float8_e5m2fnuz, 25, kDLFloat8_e5m2fnuz, 8) \
  X(float8_e4m3fnuz, 26, kDLFloat8_e4m3fnuz, 8) \
  X(uint16, 27, kDLUInt, 16)                    \
  X(uint32, 28, kDLUInt, 32)                    \
  X(uint64, 29, kDLUInt, 64)                    \
  X(float8_e8m0fnu, 44, kDLFloat8_e8m0fnu, 8)   \
  X(float4_e2m1fn_x2, 45, kDLFloat4_e2m1fn, 8)

#define NK_TORCH_LAYOUTS(X) \
  X(strided, 0)             \
  X(sparse_coo, 1)          \
  X(sparse_csr, 2)          \
  X(_mkldnn, 3)             \
  X(sparse_csc, 4)          \
  X(sparse_bsr, 5)          \
  X(sparse_bsc, 6)          \
  X(jagged, 7)

#define NK_TORCH_MEMORY_FORMATS(X) \
  X(contiguous_format, 0)          \
  X(preserve_format, 1)            \
  X(channels_last, 2)              \
  X(channels_last_3d, 3)

namespace nk::torch {

constexpr int32_t kCpuType = 0;
constexpr int32_t kCudaType = 1;
constexpr int32_t kStrided = 0;
constexpr int32_t kContiguousFormat = 0;
constexpr int32_t kPreserveFormat = 1;

int32_t toScalarType(DLDataType dtype);
DLDataType fromScalarType(int32_t scalarType);

// An enumeration's members, under the names they have in Python and in JavaScript.
struct Enumeration {
  struct Member {
    std::string_view name;
    int32_t number;
  };

  int32_t numberOf(std::string_view name) const;
  std::string_view nameOf(int32_t number) const;

  std::string_view title;
  std::span<const Member> members;
};

extern const Enumeration kScalarTypes, kLayouts, kMemoryFormats;

}  // namespace nk::torch
