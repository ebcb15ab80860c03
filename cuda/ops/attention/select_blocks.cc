// Block selection on the CPU, by sorting.
#include "select_blocks.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace nk::attention {

void select_blocks_on_cpu(const BlockSelection& s) {
  std::vector<std::pair<float, int>> rivals;
  for (int row = 0; row < s.rows; ++row) {
    const float* scores = s.scores + int64_t{row} * s.key_blocks;
    uint8_t* mask = s.mask + int64_t{row} * s.key_blocks;
    const RowRule rule(s, row);
    float best = -INFINITY;
    for (int block = 0; block < rule.end; ++block) best = std::fmax(best, scores[block]);
    const float least = s.threshold > 0 ? best * s.threshold : -INFINITY;
    rivals.clear();
    for (int block = 0; block < s.key_blocks; ++block) {
      mask[block] = rule.is_forced(s, block);
      if (block < rule.end && !mask[block] && scores[block] >= least)
        rivals.emplace_back(scores[block], block);
    }
    // Best first, and ties go to the later blocks.
    std::sort(rivals.rbegin(), rivals.rend());
    for (int i = 0; i < std::min<int>(s.top, rivals.size()); ++i) mask[rivals[i].second] = 1;
  }
}

}  // namespace nk::attention
