#include "torch/fatal_calls.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace nk::torch {

namespace {

// An exception cannot do this job: compilers emit no unwind entries for calls to exit and abort.
thread_local std::jmp_buf* escape = nullptr;
thread_local char deed[512];

// Returns only on a thread that is not inside runContained.
template <class... Values>
void leave(const char* format, Values... values) {
  std::snprintf(deed, sizeof deed, format, values...);
  if (escape) std::longjmp(*escape, 1);
}

void onExit(int status) {
  leave("called exit(%d)", status);
  std::exit(status);
}

void onAbort() {
  leave("called %s", "abort()");
  std::abort();
}

void onFailedAssertion(const char* condition, const char* file, unsigned line, const char*) {
  leave("failed the assertion `%s` at %s:%u", condition, file, line);
  std::fprintf(stderr, "A kernel %s\n", deed);
  std::abort();
}

// Every kernel imports a little of Python, for the module initialiser that only Python calls.
void onPython() {
  leave("called into %s", "Python");
  std::abort();
}

}  // namespace

void* replacementFor(std::string_view symbol) {
  if (symbol == "exit" || symbol == "_exit" || symbol == "_Exit") return reinterpret_cast<void*>(onExit);
  if (symbol == "abort") return reinterpret_cast<void*>(onAbort);
  if (symbol == "__assert_fail") return reinterpret_cast<void*>(onFailedAssertion);
  if (symbol.starts_with("Py") || symbol.starts_with("_Py")) return reinterpret_cast<void*>(onPython);
  return nullptr;
}

const char* runContained(void (*body)(void*), void* context) {
  std::jmp_buf here;
  struct Restore {
    ~Restore() { escape = outer; }
    std::jmp_buf* const outer;
  } restore{std::exchange(escape, &here)};
  if (setjmp(here)) return deed;
  body(context);
  return nullptr;
}

}  // namespace nk::torch
