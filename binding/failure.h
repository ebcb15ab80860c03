#pragma once

#include <stdexcept>
#include <string>

namespace nk {

// Reaches JavaScript as a KernelError. `code` is one of the literals in lib/errors.ts.
struct Failure : std::runtime_error {
  Failure(const char* code, const std::string& message) : std::runtime_error(message), code(code) {}
  const char* code;
};

}  // namespace nk
