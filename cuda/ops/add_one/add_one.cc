#include "add_one.h"

#include "cpu/threads.h"

namespace nk::add_one {
namespace {

void run_on_cpu(const Params& p) {
  with_type(p.dtype, [&]<typename Number>(Number) {
    cpu::parallel_for(p.count, 1 << 18, [&](int64_t begin, int64_t end) {
      auto* out = static_cast<Number*>(p.out);
      auto* x = static_cast<const Number*>(p.x);
      for (int64_t i = begin; i < end; ++i) out[i] = plus_one(x[i]);
    });
  });
}

}  // namespace

void run(Gpu* gpu, const Params& p) {
  if (!gpu) return run_on_cpu(p);
  if (p.count == 0) return;
  const int64_t bytes = p.count * (p.dtype.bits / 8);
  const int threads = bytes < 1 << 26 ? 256 : 1024;  // large blocks stream 1% faster on an H100
  const bool is_float32 = p.dtype.code == kDLFloat && p.dtype.bits == 32;
  gpu->launch(is_float32 ? kernels::add_one : kernels::add_one_any, {},
              {{ceil_div<int64_t>(bytes, threads * kBytesPerThread)}, threads}, p);
}

}  // namespace nk::add_one
