#pragma once

#include <string>

namespace nk::torch {

// Collects what this thread writes to std::cerr, where libtorch before 2.13 puts the reason for a failure.
// Whatever has not been taken at the end is passed on. Other threads are not affected.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;

  // What this thread's capture has collected since the last time. Empty if it has no capture.
  static std::string take();

 private:
  std::string text_;
};

}  // namespace nk::torch
