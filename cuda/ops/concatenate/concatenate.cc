#include "concatenate.h"

#include <algorithm>
#include <cstring>

#include "cpu/threads.h"

namespace nk::concatenate {
namespace {

void run_on_cpu(char* target, int64_t rows, int64_t out_row_bytes, std::span<const Source> sources) {
  for (const Source& source : sources) {
    cpu::parallel_for(rows * source.row_bytes, 1 << 19, [&](int64_t begin, int64_t end) {
      int64_t row = begin / source.row_bytes, column = begin % source.row_bytes;
      for (; begin < end; ++row, column = 0) {
        const int64_t bytes = std::min(source.row_bytes - column, end - begin);
        std::memcpy(target + row * out_row_bytes + column, static_cast<const char*>(source.data) + begin,
                    bytes);
        begin += bytes;
      }
    });
    target += source.row_bytes;
  }
}

/// The largest word that divides every address and row.
int word_bytes_of(const void* out, std::span<const Source> sources) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(out);
  for (const Source& source : sources) bits |= reinterpret_cast<uintptr_t>(source.data) | source.row_bytes;
  return bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : bits % 2 == 0 ? 2 : 1;
}

}  // namespace

void run(Gpu* gpu, void* out, int64_t rows, std::span<const Source> sources) {
  char* target = static_cast<char*>(out);
  int64_t out_row_bytes = 0;
  for (const Source& source : sources) out_row_bytes += source.row_bytes;
  if (!gpu) return run_on_cpu(target, rows, out_row_bytes, sources);

  const int word_bytes = word_bytes_of(out, sources);
  for (size_t first = 0; first < sources.size(); first += kPartsPerLaunch) {
    Params params{rows, out_row_bytes / word_bytes};
    int64_t blocks = 0;
    for (size_t i = 0; i < kPartsPerLaunch && first + i < sources.size(); ++i) {
      const Source& source = sources[first + i];
      const int64_t row_words = source.row_bytes / word_bytes;
      blocks += ceil_div<int64_t>(rows * row_words, kThreads * kWordsPerThread);
      params.parts[i] = {source.data, target, row_words, blocks};
      target += source.row_bytes;
    }
    gpu->launch(kernels::concatenate, {.sizes = {word_bytes}}, {{blocks}, kThreads}, params);
  }
}

}  // namespace nk::concatenate
