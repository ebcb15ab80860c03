// Keeps a kernel from ending the process. flash-attention, for one, answers any CUDA error with exit or
// abort.
#pragma once

#include <string>
#include <string_view>

namespace nk::torch {

// The function to bind an import to, if the import would end the process or enter Python. Otherwise null.
void* replacementFor(std::string_view symbol);

// Runs `body`. Returns null, or what the kernel did if it called a replacement or std::terminate. In that
// case no destructor between here and there has run, so the kernel may hold locks and must not be entered
// again.
const char* runContained(void (*body)(void* context), void* context);

template <class Body>
const char* runContained(Body body) {
  return runContained([](void* context) { (*static_cast<Body*>(context))(); }, &body);
}

}  // namespace nk::torch
