#include "system.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <system_error>

#include "failure.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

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

std::string demangle(const std::string& symbol) {
  // Without the prefix, a kernel called `f` would come back as the type `float`.
  if (!symbol.starts_with("_Z")) return symbol;
  std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? std::string(text.get()) : symbol;
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) return nullptr;
  preferHugePages(memory, bytes);
  return memory;
}

void release(void* memory) { free(memory); }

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

void copyPastCaches(char* target, const char* source, size_t bytes) {
  size_t done = 0;
#ifdef __x86_64__
  for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
  }
  _mm_sfence();
#endif
  std::memcpy(target + done, source + done, bytes - done);
}

void readFile(int descriptor, int64_t position, void* target, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = pread(descriptor, static_cast<char*>(target) + done, bytes - done, position + done);
    if (count > 0) {
      done += count;
    } else if (count == 0) {
      throw Failure("INVALID_FILE", "The file ends before byte " + std::to_string(position + bytes) + ".");
    } else if (errno != EINTR) {
      throw Failure("IO_ERROR", "Reading the file failed: " + std::generic_category().message(errno));
    }
  }
}

}  // namespace nk::system
