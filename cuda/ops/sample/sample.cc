#include <bit>
#include <utility>

#include "cpu/threads.h"
#include "row.h"

namespace nk::sample {
namespace {

/// A team of one. sample.cu says what each member does.
struct Thread {
  static constexpr int kSize = 1, kLoads = 1, rank = 0;

  static void unrolled(auto body) { body(0); }
  static float exp(float x) { return x < -32 ? 0 : expf(x); }
  static int leading_zeros(uint32_t bits) { return std::countl_zero(bits); }
  static uint32_t add(uint32_t& sum, uint32_t value) { return std::exchange(sum, sum + value); }
  void sync() const {}
  uint64_t max(uint64_t own) const { return own; }

  template <typename Number>
  Number sum_before(Number own, Number& total) const {
    total = own;
    return 0;
  }
};

}  // namespace

void run(Gpu* gpu, const Params& p) {
  if (gpu) return gpu->launch(kernels::sample, {}, {{p.requests}, kThreads}, p);
  cpu::parallel_for(p.requests, 1, [&] [[gnu::flatten]] (int64_t index, int64_t) {
    Shared shared;
    Row<Thread>(p, index, {}, shared).run();
  });
}

}  // namespace nk::sample
