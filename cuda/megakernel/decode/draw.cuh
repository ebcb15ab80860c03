// Top-k and top-p sampling. Each block reads only the logits that it computed, and all blocks arrive at the
// same token.
//
// The sample is the argmax of logit / temperature plus Gumbel noise (the Gumbel-max trick), so it needs no
// softmax and no sort. Top-k and top-p become a bound on the distance from the largest logit. A radix select
// finds that bound a byte at a time, in histograms that are all-reduced over the grid. The sums are of
// integers, so a seed gives the same token whatever order the blocks run in.
//
// Each all-reduce is a round trip to L2. So for a small top-k, the blocks first all-gather a shortlist of
// each block's best few logits, and every block then selects from that list locally. They fall back to all
// the logits if some block may have more top-k tokens than it listed.
#pragma once

#include "logits.cuh"
#include "reduce.cuh"

namespace nk::megakernel {

using sampling::distance, sampling::kFarthest;

template <int Tokens>
class Draw {
 public:
  /// Samples the successor of the step's token `index`.
  __device__ __forceinline__ Draw(Worker<Tokens>& worker, GridReducer<Tokens>& grid, int index)
      : worker_(worker), grid_(grid), plan_(worker.plan), options_(plan_.sampling), index_(index) {}

  __device__ __forceinline__ int run(float largest) {
    const float inverse_temperature = 1 / options_.temperature;
    // The shortlist must have k entries, and is seldom enough unless it has several times that.
    listed_ =
        options_.top_k > 0 && 2 * options_.top_k <= gridDim.x && 8 * options_.top_k <= plan_.shape.vocabulary;
    if (listed_) make_shortlist();
    uint32_t bound = kFarthest;
#pragma unroll 1
    for (bool by_mass = options_.top_k == 0;;) {
      const uint32_t narrower = narrow(bound, by_mass, largest, inverse_temperature);
      if (listed_ && !by_mass) {
        const uint64_t last = shortlist_[kWideExchange - 1];
        uint64_t is_short[] = {last != 0 &&
                               distance(largest - score_of(last), inverse_temperature) <= narrower};
        grid_.block_max(is_short);
        listed_ = !__any_sync(kAllLanes, is_short[0]);
        if (!listed_) continue;
      }
      bound = narrower;
      if (by_mass || options_.top_p == 1) break;
      by_mass = true;
    }
    const auto noise = noise_for(worker_, index_);
    uint64_t best[1] = {};
    visit_logits([&](int token, float logit) {
      if (distance(largest - logit, inverse_temperature) > bound) return;
      best[0] = larger(best[0], candidate((logit - largest) * inverse_temperature + noise(token), token));
    });
    if (listed_) {
      grid_.block_max(best);
    } else {
      grid_.max(best);
    }
    return token_of(best[0]);
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ void visit_logits(Visit visit) const {
    if (!listed_) return visit_own_logits(plan_, index_, visit);
#pragma unroll
    for (const uint64_t entry : shortlist_) {
      if (entry != 0) visit(token_of(entry), score_of(entry));
    }
  }

  /// Builds the shortlist: thread i ends up with the best few logits of block i, largest first.
  __device__ __forceinline__ void make_shortlist() {
    uint64_t own[kWideExchange] = {};
    visit_own_logits(plan_, index_, [&](int token, float logit) {
      uint64_t entry = candidate(logit, token);
#pragma unroll
      for (uint64_t& held : own) {
        const uint64_t better = larger(held, entry);
        entry ^= held ^ better;
        held = better;
      }
    });
#pragma unroll
    for (uint64_t& entry : shortlist_) {
      uint64_t best[] = {own[0]};
      grid_.block_max(best);
      entry = best[0];
      if (own[0] != entry) continue;
#pragma unroll
      for (int i = 0; i < kWideExchange; ++i)
        own[i] = i + 1 < kWideExchange ? own[(i + 1) % kWideExchange] : 0;
    }
    grid_.exchange(shortlist_);
  }

  /// The radix select. Returns the smallest distance that includes the top-k tokens or, if `by_mass`, the
  /// top-p share of the probability that lies within `bound`.
  __device__ __forceinline__ uint32_t narrow(uint32_t bound, bool by_mass, float largest,
                                             float inverse_temperature) {
    auto& shared = worker_.shared().sampler;
    uint64_t wanted = options_.top_k;
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 16; shift >= 0; shift -= 8) {
      shared.bins[0][threadIdx.x] = shared.bins[1][threadIdx.x] = 0;
      sync_workers();
      visit_logits([&](int, float logit) {
        const uint32_t key = distance(largest - logit, inverse_temperature);
        if (key > bound || key >> shift >> 8 != prefix) return;
        const uint32_t weight =
            by_mass ? uint32_t(fast_exp((logit - largest) * inverse_temperature) * 0x1p31f) : 1;
        // The weight is added in two halves, because shared-memory atomics add only 32 bits at a time.
        atomicAdd(&shared.bins[0][key >> shift & 0xff], weight & 0xffff);
        if (by_mass) atomicAdd(&shared.bins[1][key >> shift & 0xff], weight >> 16);
      });
      sync_workers();
      uint64_t weight = shared.bins[0][threadIdx.x] + (uint64_t{shared.bins[1][threadIdx.x]} << 16);
      if (!listed_) weight = grid_.sum(weight);

      uint64_t through = weight, total = 0;
#pragma unroll
      for (int step = 1; step < kWarpSize; step *= 2) {
        const uint64_t earlier = __shfl_up_sync(kAllLanes, through, step);
        if (worker_.lane >= step) through += earlier;
      }
      const uint64_t* of_warps = grid_.share_among_warps({through})[0];
#pragma unroll
      for (int warp = 0; warp < kWorkerWarps; ++warp) {
        if (warp == worker_.warp) through += total;
        total += of_warps[warp];
      }
      if (by_mass && shift == 16) wanted = larger(1, uint64_t(double(total) * options_.top_p));
      if (through >= wanted && through - weight < wanted) {
        shared.chosen_bin = threadIdx.x;
        shared.weight_before = through - weight;
        // Stop early if the whole bin is needed, or if its mass is too small for it to hold two tokens.
        const float below = (((prefix << 8 | threadIdx.x) + 1) << shift) * 0x1p-18f;
        const float lightest = fast_exp(-below * fminf(inverse_temperature, 1.f)) * 0x1p31f;
        shared.takes_whole_bin = through == wanted || (by_mass && weight + 2 < 1.9f * lightest);
      }
      sync_workers();
      prefix = prefix << 8 | shared.chosen_bin;
      if (shared.takes_whole_bin) return min(bound, ((prefix + 1) << shift) - 1);
      wanted -= shared.weight_before;
    }
    return prefix;
  }

  Worker<Tokens>& worker_;
  GridReducer<Tokens>& grid_;
  const DecodePlan& plan_;
  const Sampling& options_;
  const int index_;
  uint64_t shortlist_[kWideExchange];
  bool listed_;
};

}  // namespace nk::megakernel
