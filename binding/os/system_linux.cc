#include <dlfcn.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <thread>

#include "cpu/threads.h"
#include "failure.h"
#include "primitives/arithmetic.h"
#include "system.h"

namespace nk::system {

const char* const kDriverLibrary = "libcuda.so.1";

void* openLibrary(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw Failure("LOAD_FAILED", dlerror());
  return library;
}

void* openLibraryIfPresent(const std::string& name) {
  try {
    return openLibrary(name);
  } catch (const Failure& failure) {
    // The loader's text starts with the bare name only if it found no such file.
    if (std::string(failure.what()).rfind(name + ": cannot open", 0) == 0) return nullptr;
    throw;
  }
}

void* openLibraryKeepingSignals(const std::string& path) {
  struct sigaction handler;
  sigaction(SIGSEGV, nullptr, &handler);
  void* library = openLibrary(path);
  sigaction(SIGSEGV, &handler, nullptr);
  return library;
}

void* findSymbol(void* library, const std::string& name) { return dlsym(library, name.c_str()); }

void setVariable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) return nullptr;
  preferHugePages(memory, bytes);
  return memory;
}

void release(void* memory) { free(memory); }

void trimHeap() { malloc_trim(0); }

// For the whole pages of this size in the range. It is only a hint, so a kernel may refuse it.
static void advise(void* memory, size_t bytes, uintptr_t page, int advice) {
  uintptr_t begin = (reinterpret_cast<uintptr_t>(memory) + page - 1) & -page;
  uintptr_t end = (reinterpret_cast<uintptr_t>(memory) + bytes) & -page;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, advice);
}

void preferHugePages(void* memory, size_t bytes) { advise(memory, bytes, 2 << 20, MADV_HUGEPAGE); }

void prepareForWriting(void* memory, size_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which the oldest supported glibc does not define
  if (bytes >= 32 << 10) advise(memory, bytes, getpagesize(), kPopulateWrite);
}

size_t readSome(int descriptor, int64_t position, void* target, size_t bytes) {
  ssize_t count;
  do count = pread(descriptor, target, bytes, position);
  while (count < 0 && errno == EINTR);
  if (count < 0)
    throw Failure("IO_ERROR", "Reading the file failed: " + std::generic_category().message(errno));
  return count;
}

}  // namespace nk::system

int nk::cpu::usable_cores() {
  int64_t cores = std::max(1u, std::thread::hardware_concurrency());
  // That also counts the cores that taskset or a container keeps from this process.
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  // A container may instead have a quota of CPU time, which more threads would only use up sooner.
  if (int64_t quota, period; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)
    cores = std::min<int64_t>(cores, ceil_div(quota, period));
  return cores;
}
