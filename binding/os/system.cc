#include "system.h"

#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "failure.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace nk::system {

std::string demangle(const std::string& symbol) {
  // Without the prefix, a kernel called `f` would come back as the type `float`.
  if (!symbol.starts_with("_Z")) return symbol;
  std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? std::string(text.get()) : symbol;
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
  for (size_t done = 0, count; done < bytes; done += count) {
    count = readSome(descriptor, position + done, static_cast<char*>(target) + done, bytes - done);
    if (count == 0)
      throw Failure("INVALID_FILE", "The file ends before byte " + std::to_string(position + bytes) + ".");
  }
}

}  // namespace nk::system
