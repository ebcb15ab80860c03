#include "forwarding.h"

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "failure.h"
#include "system.h"

// libtorch_cuda imports about 400 functions from NVIDIA's libraries.
#define NK_FORWARDER_COUNT 1024
#define NK_QUOTE(text) #text
#define NK_TEXT(macro) NK_QUOTE(macro)

// Forwarder i jumps to target i. It is written in assembly so that it leaves every argument where the caller
// put it. Each starts with the instruction that marks a valid target for an indirect call.
#if defined(__x86_64__)
#define NK_JUMP "endbr64\n jmp *nk_forwarder_targets + 8 * nk_index(%rip)\n"
#else
#define NK_JUMP                                               \
  "hint 34\n adrp x16, nk_forwarder_targets + 8 * nk_index\n" \
  "ldr x16, [x16, :lo12:nk_forwarder_targets + 8 * nk_index]\n br x16\n"
#endif

asm(".pushsection .text\n .balign 16\n .globl nk_forwarders\n .hidden nk_forwarders\n nk_forwarders:\n"
    ".set nk_index, 0\n .rept " NK_TEXT(
        NK_FORWARDER_COUNT) "\n" NK_JUMP ".balign 16\n .set nk_index, nk_index + 1\n .endr\n .popsection\n");

extern "C" {
[[gnu::visibility("hidden")]] extern char nk_forwarders[NK_FORWARDER_COUNT][16];
[[gnu::visibility("hidden"), gnu::used]] std::atomic<void*> nk_forwarder_targets[NK_FORWARDER_COUNT];
}

namespace nk::system {

namespace {

// The index of each function's forwarder. Never destroyed: a worker may still be loading a kernel at exit.
auto& indices = *new std::map<std::string, size_t>;
auto& libraries = *new std::set<void*>;
std::mutex indicesMutex;

void forward(const std::string& name, void* library) {
  if (void* function = findSymbol(library, name)) nk_forwarder_targets[indices[name]] = function;
}

}  // namespace

void* forwardingFunction(const std::string& name, void* fallback) {
  std::lock_guard lock(indicesMutex);
  if (!indices.contains(name)) {
    size_t index = indices.size();
    if (index == NK_FORWARDER_COUNT)
      throw Failure("LOAD_FAILED", "Too many functions wait for their libraries.");
    nk_forwarder_targets[index] = fallback;
    indices[name] = index;
    for (void* library : libraries) forward(name, library);
  }
  return nk_forwarders[indices[name]];
}

void forwardTo(void* library) {
  std::lock_guard lock(indicesMutex);
  libraries.insert(library);
  for (const auto& entry : indices) forward(entry.first, library);
}

}  // namespace nk::system
