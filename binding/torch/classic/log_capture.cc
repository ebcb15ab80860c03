#include "torch/classic/log_capture.h"

#include <iostream>

namespace nk::torch {

namespace {

thread_local std::string* captured = nullptr;

// Installed once and for good: swapping the buffer around each call would race with other workers.
class Tap : public std::streambuf {
 public:
  Tap() : original_(std::cerr.rdbuf()) { std::cerr.rdbuf(this); }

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
  captured = &text;
}

LogCapture::~LogCapture() {
  captured = nullptr;
  if (!text.empty()) std::cerr << text;
}

}  // namespace nk::torch
