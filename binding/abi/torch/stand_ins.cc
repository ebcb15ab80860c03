#include "stand_ins.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "library.h"
#include "os/dynamic_linker.h"
#include "os/system.h"

namespace nk::torch {

namespace {

// A function knows its message by its own address, so there is a fixed number of them.
constexpr size_t kFunctionCount = 1024;

// Never destroyed: kernels' destructors run at exit, in no fixed order.
auto& messages = *new std::vector<std::string>;
std::mutex messagesMutex;

[[noreturn, gnu::noinline]] void fail(size_t index) {
  std::unique_lock lock(messagesMutex);
  Failure failure("KERNEL_FAILED", index < messages.size() ? messages[index]
                                                           : "The kernel called a function that is missing.");
  lock.unlock();
  if (ActiveCall* call = ActiveCall::current()) call->failure = failure;
  throw failure;
}

template <size_t Index>
void failing() {
  fail(Index);
}

// The last one serves every message that finds no room.
constexpr auto kFunctions = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array<void (*)(), sizeof...(Index)>{failing<Index>...};
}(std::make_index_sequence<kFunctionCount + 1>());

}  // namespace

void* failingFunction(const std::string& message) {
  std::lock_guard lock(messagesMutex);
  size_t index = std::ranges::find(messages, message) - messages.begin();
  if (index == messages.size() && index < kFunctionCount) messages.push_back(message);
  return reinterpret_cast<void*>(kFunctions[index]);
}

void* newerCxxSymbol(const std::string& name, const std::string& supportPath) {
  if (system::findGlobalSymbol(name)) return nullptr;
  static void* const support = [&] {
    // The process's libstdc++ must come first in every lookup. In Node it does already, but not in Electron.
    system::makeCxxRuntimeGlobal();
    return system::openLibrary(supportPath);
  }();
  return system::findSymbol(support, name);
}

}  // namespace nk::torch
