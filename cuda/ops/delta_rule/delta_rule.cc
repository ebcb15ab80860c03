#include "delta_rule.h"

#include "cpu/threads.h"
#include "cpu/vectors.h"

namespace nk::delta_rule {

void run(Gpu* gpu, const Params& p) {
  const int64_t heads = int64_t{p.sequences} * p.value_heads;
  if (gpu) return gpu->launch(kernels::delta_rule, {}, {{heads}, kThreads}, p);
  cpu::parallel_for(heads, 1, [&](int64_t index, int64_t) {
    const int sequence = index / p.value_heads, head = index % p.value_heads;
    cpu::with_vectors([&]<int Lanes>() {
      int column = 0;
      for (; column + Lanes <= p.value_size; column += Lanes)
        advance<cpu::Vector<float, Lanes>>(p, sequence, head, column);
      for (; column < p.value_size; ++column) advance<float>(p, sequence, head, column);
    });
  });
}

}  // namespace nk::delta_rule
