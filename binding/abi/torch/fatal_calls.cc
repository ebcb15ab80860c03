#include "fatal_calls.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "os/dynamic_linker.h"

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

// C++ ends the process when an exception leaves a destructor or a noexcept function.
std::terminate_handler outerTerminate;

void onTerminate() {
  leave("threw an exception where %s", "none is allowed");
  outerTerminate();
}

// Through the process's std::set_terminate. A release build links a private one, which kernels do not use.
bool containTerminate() {
  auto install =
      reinterpret_cast<decltype(&std::set_terminate)>(system::findGlobalSymbol("_ZSt13set_terminatePFvvE"));
  outerTerminate = install(onTerminate);
  return true;
}

}  // namespace

void* replacementFor(std::string_view symbol) {
  if (symbol == "exit" || symbol == "_exit" || symbol == "_Exit") return reinterpret_cast<void*>(onExit);
  if (symbol == "abort") return reinterpret_cast<void*>(onAbort);
  if (symbol == "__assert_fail") return reinterpret_cast<void*>(onFailedAssertion);
  // THP is the prefix of libtorch_python's functions.
  for (const char* prefix : {"Py", "_Py", "THP"}) {
    if (symbol.starts_with(prefix)) return reinterpret_cast<void*>(onPython);
  }
  return nullptr;
}

const char* runContained(void (*body)(void*), void* context) {
  [[maybe_unused]] static const bool installed = containTerminate();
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
