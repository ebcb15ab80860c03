// Functions to bind a kernel's imports to when the process lacks the real ones.
#pragma once

#include <string>

namespace nk::torch {

// A function of any type that throws KERNEL_FAILED with this message. Equal messages share one.
void* failingFunction(const std::string& message);

// A libstdc++ symbol from the library at `supportPath` (see cmake/torch.cmake). Null if the process has the
// symbol already, or if that library lacks it too.
void* newerCxxSymbol(const std::string& name, const std::string& supportPath);

}  // namespace nk::torch
