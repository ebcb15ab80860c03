// What the sampling op and the megakernel's sampler must agree on, so that a seed gives both the same token.
#pragma once

#include <cmath>
#include <cstring>

#include "arithmetic.h"

namespace nk::sampling {

/// Gumbel noise, for sampling by argmax. It depends only on the seed, the position and the token, so it is
/// the same in every batch, and with speculative decoding.
class Noise {
 public:
  /// The noise for the successor of the token at `position`.
  NK_ANYWHERE Noise(uint64_t seed, int position)
      : stream_(split_mix(split_mix(seed + kSplitMixStep) + position * kSplitMixStep)) {}

  NK_ANYWHERE float operator()(int token) const { return gumbel(bits(token)); }

  NK_ANYWHERE uint32_t bits(int token) const { return split_mix(stream_ + token * kSplitMixStep) >> 32; }

  NK_ANYWHERE static float gumbel(uint32_t bits) {
    // Small values of `uniform` make the large noise, and that is where floats are finest.
    const float uniform = fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
#ifdef __CUDA_ARCH__
    return -__logf(-log1pf(-uniform));
#else
    return -logf(-log1pf(-uniform));
#endif
  }

 private:
  const uint64_t stream_;
};

/// Packs a score and a token into a sort key: a higher score is larger, and a tie goes to the lower token id.
/// The lowest byte is left free for a tag.
NK_ANYWHERE uint64_t candidate(float score, int token) {
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  return uint64_t{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | uint32_t(~token) << 8;
}

NK_ANYWHERE int token_of(uint64_t candidate) { return ~(int(candidate) >> 8); }

NK_ANYWHERE float score_of(uint64_t candidate) {
  uint32_t bits = candidate >> 32;
  bits = bits >> 31 ? bits ^ 1u << 31 : ~bits;
  float score;
  memcpy(&score, &bits, sizeof score);
  return score;
}

inline constexpr uint32_t kFarthest = (1 << 24) - 1;

/// How far a logit is below the largest, as a fixed-point number in units of 2^-18. A temperature under 1 is
/// applied first. Top-k and top-p keep or drop the tokens at one distance together.
NK_ANYWHERE uint32_t distance(float below, float inverse_temperature) {
  const float units = below * (inverse_temperature > 1 ? inverse_temperature : 1.f) * 0x1p18f;
  return units < kFarthest ? uint32_t(units) : kFarthest;
}

}  // namespace nk::sampling
