#pragma once

#include <string>

namespace nk::torch {

// Collects what this thread writes to std::cerr, where libtorch before 2.13 puts the reason for a failure.
// Whatever is left in `text` at the end is passed on. Other threads are not affected.
struct LogCapture {
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;

  std::string text;
};

}  // namespace nk::torch
