#include "cost.h"

#include <algorithm>

namespace nk::matmul {

double predict_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  const Output& o = p.output;
  const int64_t sms = traits.multiprocessors;
  const double area = double(t.rows) * t.columns;
  const double memory =
      (double(o.columns) * (1 + o.gated) + o.rows) * p.depth * p.batch_count() * p.element_bytes() / 3e6;
  if (t.family == Family::kPersistent) {
    const double step = area / 55000 *
                        (t.columns == 128   ? 1.12
                         : t.columns == 192 ? 1.03
                                            : 1) *
                        (t.splits == 1 ? 1.04 : 1);
    return 2 + std::max(memory, ceil_div(work.tiles, sms / t.splits) * (work.steps * step + area / 40000));
  }
  const double rounds = ceil_div(work.tiles * t.splits, sms), steps = ceil_div(work.steps, t.splits);
  const double load = (std::min(t.rows, o.rows) + t.columns) / 500.0;
  if (t.family == Family::kClustered)
    return 1.5 + (t.splits > 1) * 0.5 + 0.05 * t.splits +
           std::max(memory, rounds * steps * std::max(load, area / 45000)) + rounds * area / 12000;
  const double step = t.family == Family::kMma ? std::max(load, area / 30000) : (area + 2000) / 11000;
  const double alone = rounds == 1 ? 1.4 : 1;
  const double merge = t.splits > 1 ? 2.5 + 0.1 * t.splits + work.tiles * t.splits * area / 3e5 : 0;
  return 2 + std::max(memory, rounds * steps * step * alone) + rounds * area / 12000 + merge;
}

}  // namespace nk::matmul
