#include "log_capture.h"

#include <ostream>
#include <utility>

// The process's std::cerr, which libtorch writes to. With <iostream>, a release build would link a private
// one.
extern std::ostream standardError asm("_ZSt4cerr");

namespace nk::torch {

namespace {

thread_local std::string* captured = nullptr;

// Installed once and for good: swapping the buffer around each call would race with other workers.
class Tap : public std::streambuf {
 public:
  Tap() : original_(standardError.rdbuf()) { standardError.rdbuf(this); }

 private:
  std::streamsize xsputn(const char* data, std::streamsize count) override {
    if (!captured) return original_->sputn(data, count);
    captured->append(data, count);
    return count;
  }

  int overflow(int letter) override {
    char byte = traits_type::to_char_type(letter);
    return letter == traits_type::eof() || xsputn(&byte, 1) == 1 ? traits_type::not_eof(letter)
                                                                 : traits_type::eof();
  }

  int sync() override { return original_->pubsync(); }

  std::streambuf* const original_;
};

}  // namespace

LogCapture::LogCapture() {
  [[maybe_unused]] static const Tap* tap = new Tap;
  captured = &text_;
}

LogCapture::~LogCapture() {
  captured = nullptr;
  if (!text_.empty()) standardError << text_;
}

std::string LogCapture::take() { return captured ? std::exchange(*captured, "") : ""; }

}  // namespace nk::torch
