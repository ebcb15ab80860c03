// Picks the next token, in every block alike. Each block looks only at the logits that it computed.
//
// Sampling is the largest of logit / temperature plus Gumbel noise, so it needs no sums and no sorting. Top-k
// and top-p become a bound on the distance from the largest logit, found a byte at a time in histograms that
// all blocks add to. Every sum is of integers, so a seed gives the same token whatever order the blocks run
// in. The noise depends on the seed, the position and the token alone, so a draft changes no draw.
#pragma once

#include "decode_plan.cuh"

namespace nk::megakernel {

template <int Tokens>
class Sampler {
 public:
  __device__ __forceinline__ explicit Sampler(Worker<Tokens>& worker)
      : worker_(worker), plan_(worker.plan), options_(plan_.sampling) {}

  /// Returns what follows token `index` of the step, or an Outcome. Only the grid's first thread passes an
  /// Interrupt.
  __device__ __forceinline__ int sample(int index, int interrupt) {
    index_ = index;
    asks_pause_ = interrupt == kPause;
    uint64_t best = 0;
    for_own_logits([&](int token, float logit) {
      best =
          larger(best, fabsf(logit) < INFINITY ? candidate(logit, token) : candidate(INFINITY, kNotFinite));
    });
    best = grid_max(interrupt == kAbort ? candidate(INFINITY, kAborted) : best);
    if (token_of(best) >= 0 && options_.temperature > 0) best = draw(score_of(best));
    const int token = token_of(best);
    if (threadIdx.x == 0 && token >= first_token(0) && token < first_token(1)) {
      plan_.seen[token] = 1;
    }
    return token;
  }

  /// Whether the last `sample` was passed a pause.
  __device__ __forceinline__ bool pauses() const { return worker_.shared().sampler.pauses; }

 private:
  /// A candidate's lowest byte holds this above its tag.
  static constexpr uint32_t kPauseBit = 0x80;
  static constexpr uint32_t kFarthest = (1 << 24) - 1;
  /// The low bits of a histogram's bin count the blocks that have added to it.
  static constexpr int kArrivalBits = 9;
  static_assert(kMaxBlocks < 1 << kArrivalBits);

  __device__ __forceinline__ static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

  /// Orders by score and then by the lower token, as an integer whose lowest byte is free for a tag.
  __device__ __forceinline__ static uint64_t candidate(float score, int token) {
    const uint32_t bits = __float_as_uint(score);
    return uint64_t{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | uint32_t(~token) << 8;
  }

  __device__ __forceinline__ static int token_of(uint64_t candidate) { return ~(int(candidate) >> 8); }

  __device__ __forceinline__ static float score_of(uint64_t candidate) {
    const uint32_t bits = candidate >> 32;
    return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
  }

  __device__ __forceinline__ int first_token(int blocks_ahead) const {
    return min(plan_.first_group(plan_.products[kHead], blockIdx.x + blocks_ahead) * kGroupRows,
               plan_.shape.vocabulary);
  }

  template <typename Visit>
  __device__ __forceinline__ void for_own_logits(Visit visit) const {
    constexpr int kTogether = 8;  // loads under way at once
    const int end = first_token(1);
    const float* row = plan_.logits + index_ * plan_.products[kHead].groups * kGroupRows;
#pragma unroll 1
    for (int first = first_token(0) + threadIdx.x; first < end; first += kTogether * kWorkers) {
      float logits[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        logits[i] = first + i * kWorkers < end ? row[first + i * kWorkers] : 0;
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (first + i * kWorkers < end) visit(first + i * kWorkers, logits[i]);
      }
    }
  }

  /// Gives every worker the value that each warp's last lane passes.
  __device__ __forceinline__ const uint64_t* share_among_warps(uint64_t value) {
    uint64_t* of_warps = worker_.shared().sampler.of_warps[worker_.side];
    worker_.side ^= 1;
    if (worker_.lane == kWarpSize - 1) of_warps[worker_.warp] = value;
    sync_workers();
    return of_warps;
  }

  __device__ __forceinline__ uint64_t block_max(uint64_t value) {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2)
      value = larger(value, __shfl_xor_sync(kAllLanes, value, step));
    const uint64_t* of_warps = share_among_warps(value);
#pragma unroll
    for (int warp = 0; warp < kWorkerWarps; ++warp) value = larger(value, of_warps[warp]);
    return value;
  }

  __device__ __forceinline__ uint64_t grid_max(uint64_t value) {
    // Two buffers in turn: no block can be two exchanges ahead of another.
    uint64_t* entries =
        reinterpret_cast<uint64_t*>(worker_.scratch(plan_.candidates)) + maxima_ % 2 * kMaxBlocks;
    const uint32_t tag = maxima_++ % (kPauseBit - 1) + 1;
    value = block_max(value);
    if (threadIdx.x == 0) store_relaxed(entries + blockIdx.x, value | tag | (asks_pause_ ? kPauseBit : 0));
    poll([&] {
      value = load_relaxed(entries + min(threadIdx.x, gridDim.x - 1)) ^ tag;
      return uint32_t(value) & ~kPauseBit;
    });
    if (threadIdx.x == 0) worker_.shared().sampler.pauses = value & kPauseBit;
    return block_max(value);
  }

  /// The sum of this thread's `amount` over all blocks. The totals only grow, so they never need clearing.
  __device__ __forceinline__ uint64_t grid_sum(uint64_t amount) {
    uint64_t* bin =
        reinterpret_cast<uint64_t*>(worker_.scratch(plan_.histograms)) + sums_++ % 2 * kBins + threadIdx.x;
    add_relaxed(bin, amount << kArrivalBits | 1);
    uint64_t total;
    poll([&] {
      total = load_relaxed(bin);
      return uint32_t{(total - older_total_) % (1 << kArrivalBits) != gridDim.x};
    });
    const uint64_t sum = (total - older_total_) >> kArrivalBits;
    older_total_ = newer_total_;
    newer_total_ = total;
    return sum;
  }

  /// How far a logit is below the largest, in steps of 2^-18 and after any temperature under 1.
  __device__ __forceinline__ static uint32_t distance(float below, float inverse_temperature) {
    return fminf(below * fmaxf(inverse_temperature, 1.f) * 0x1p18f, kFarthest);
  }

  /// The least distance that takes in top-k tokens or, `by_mass`, top-p of the probability within `bound`.
  __device__ __forceinline__ uint32_t narrow(uint32_t bound, bool by_mass, float largest,
                                             float inverse_temperature) {
    SamplerShared& shared = worker_.shared().sampler;
    uint64_t wanted = options_.top_k;
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 16; shift >= 0; shift -= 8) {
      shared.bins[0][threadIdx.x] = shared.bins[1][threadIdx.x] = 0;
      sync_workers();
      for_own_logits([&](int, float logit) {
        const uint32_t key = distance(largest - logit, inverse_temperature);
        if (key > bound || key >> shift >> 8 != prefix) return;
        const uint32_t weight =
            by_mass ? uint32_t(fast_exp((logit - largest) * inverse_temperature) * 0x1p31f) : 1;
        // In two halves, because shared memory adds only 32 bits at a time.
        atomicAdd(&shared.bins[0][key >> shift & 0xff], weight & 0xffff);
        if (by_mass) atomicAdd(&shared.bins[1][key >> shift & 0xff], weight >> 16);
      });
      sync_workers();
      const uint64_t weight =
          grid_sum(shared.bins[0][threadIdx.x] + (uint64_t{shared.bins[1][threadIdx.x]} << 16));

      uint64_t through = weight, total = 0;
#pragma unroll
      for (int step = 1; step < kWarpSize; step *= 2) {
        const uint64_t earlier = __shfl_up_sync(kAllLanes, through, step);
        if (worker_.lane >= step) through += earlier;
      }
      const uint64_t* of_warps = share_among_warps(through);
#pragma unroll
      for (int warp = 0; warp < kWorkerWarps; ++warp) {
        if (warp == worker_.warp) through += total;
        total += of_warps[warp];
      }
      if (by_mass && shift == 16) wanted = larger(1, uint64_t(double(total) * options_.top_p));
      if (through >= wanted && through - weight < wanted) {
        shared.chosen_bin = threadIdx.x;
        shared.weight_before = through - weight;
        // There is no need to look inside a bin that is all wanted, or too light to hold two tokens.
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

  /// The finaliser of SplitMix64.
  __device__ __forceinline__ static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  __device__ __forceinline__ uint64_t draw(float largest) {
    constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
    const float inverse_temperature = 1 / options_.temperature;
    uint32_t bound = kFarthest;
#pragma unroll 1
    for (int by_mass = 0; by_mass < 2; ++by_mass) {
      if (by_mass ? options_.top_p < 1 : options_.top_k > 0)
        bound = narrow(bound, by_mass, largest, inverse_temperature);
    }
    const uint64_t stream = mix(mix(options_.seed + kGolden) + (worker_.position + index_) * kGolden);
    uint64_t best = 0;
    for_own_logits([&](int token, float logit) {
      if (distance(largest - logit, inverse_temperature) > bound) return;
      // Small values of `uniform` make the large noise, and that is where floats are finest.
      const float uniform =
          fminf((uint32_t(mix(stream + token * kGolden) >> 32) + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
      best =
          larger(best, candidate((logit - largest) * inverse_temperature - __logf(-log1pf(-uniform)), token));
    });
    return grid_max(best);
  }

  Worker<Tokens>& worker_;
  const DecodePlan& plan_;
  const Sampling& options_;
  int index_ = 0;
  bool asks_pause_ = false;
  uint32_t maxima_ = 0, sums_ = 0;
  uint64_t older_total_ = 0, newer_total_ = 0;
};

}  // namespace nk::megakernel
