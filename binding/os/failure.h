#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "shared_constants.h"

namespace nk {

// One of the codes in lib/base/errors.ts, written as a string literal. Any other text does not compile.
class ErrorCode {
 public:
  consteval ErrorCode(const char* text) : text_(text) {
    for (std::string_view known : kErrorCodes) {
      if (known == text) return;
    }
    throw "lib/base/errors.ts has no such code";
  }

  operator const char*() const { return text_; }

 private:
  const char* text_;
};

// Reaches JavaScript as a KernelError.
struct Failure : std::runtime_error {
  Failure(ErrorCode code, const std::string& message) : std::runtime_error(message), code(code) {}
  ErrorCode code;
};

}  // namespace nk
