#include "constants.h"

#include <string>

#include "os/failure.h"

namespace nk::torch {

namespace {

#define NK_MEMBER(name, number, ...) {#name, number},
constexpr Enumeration::Member kScalarTypeMembers[] = {NK_TORCH_DTYPES(NK_MEMBER)};
constexpr Enumeration::Member kLayoutMembers[] = {NK_TORCH_LAYOUTS(NK_MEMBER)};
constexpr Enumeration::Member kMemoryFormatMembers[] = {NK_TORCH_MEMORY_FORMATS(NK_MEMBER)};
#undef NK_MEMBER

}  // namespace

const Enumeration kScalarTypes{"dtype", kScalarTypeMembers};
const Enumeration kLayouts{"layout", kLayoutMembers};
const Enumeration kMemoryFormats{"memory format", kMemoryFormatMembers};

int32_t toScalarType(DLDataType dtype) {
  switch (dtype.code << 8 | dtype.bits) {
#define NK_CASE(name, number, code, bits) \
  case code << 8 | bits:                  \
    return number;
    NK_TORCH_DTYPES(NK_CASE)
#undef NK_CASE
  }
  throw Failure("DTYPE_MISMATCH", "torch has no dtype for DLPack type " + std::to_string(dtype.code) + ".");
}

DLDataType fromScalarType(int32_t scalarType) {
  switch (scalarType) {
#define NK_CASE(name, number, code, bits) \
  case number:                            \
    return {code, bits, 1};
    NK_TORCH_DTYPES(NK_CASE)
#undef NK_CASE
  }
  throw Failure("DTYPE_MISMATCH",
                "torch's dtype number " + std::to_string(scalarType) + " is not supported.");
}

int32_t Enumeration::numberOf(std::string_view name) const {
  std::string known;
  for (const Member& member : members) {
    if (member.name == name) return member.number;
    known.append(known.empty() ? "" : ", ").append(member.name);
  }
  throw Failure("INVALID_ARGUMENT", '"' + std::string(name) + "\" is not a " + std::string(title) +
                                        ". Use one of: " + known + ".");
}

std::string_view Enumeration::nameOf(int32_t number) const {
  for (const Member& member : members) {
    if (member.number == number) return member.name;
  }
  throw Failure("KERNEL_FAILED",
                "The kernel gave the unknown " + std::string(title) + " " + std::to_string(number) + ".");
}

}  // namespace nk::torch
