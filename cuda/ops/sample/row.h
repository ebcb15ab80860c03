// Samples one row of logits. A team does it: a block of GPU threads (sample.cu), or one CPU thread
// (sample.cc).
//
// The sample is the argmax of logit / temperature plus Gumbel noise (the Gumbel-max trick), so it needs no
// softmax and no sort. Top-k and top-p become a bound on the distance from the largest logit, which a radix
// select finds in two histograms. Their sums are of integers, so the order of the threads changes nothing.
// Once few tokens are left they are listed, and later passes read only those.
#pragma once

#include "primitives/sampling.h"
#include "sample.h"

namespace nk::sample {

using namespace sampling;

inline constexpr int kDigitBits = 12;
inline constexpr int kBins = 1 << kDigitBits;
inline constexpr uint32_t kListLength = 2048;

/// What a team's threads share.
struct Shared {
  /// The halves of 64-bit sums, because shared-memory atomics add only 32 bits at a time.
  uint32_t low[kBins], high[kBins];
  int32_t list[kListLength];
  uint32_t listed;
  /// The bin in which a radix select ends, and how much of its weight is needed.
  uint32_t bin;
  uint64_t needed;
};

/// Every thread of the team makes one, and all take the same path through it.
template <typename Team>
class Row {
 public:
  NK_ANYWHERE Row(const Params& p, int index, Team team, Shared& shared)
      : p_(p),
        request_(reinterpret_cast<const Request*>(p.words)[index]),
        logits_(p.logits + request_.row * p.row_stride),
        results_(p.results + int64_t{index} * p.width),
        edits_(reinterpret_cast<Edit*>(p.words + request_.edit_start)),
        team_(team),
        shared_(shared) {}

  NK_ANYWHERE void run() {
    // Log-probabilities are the model's own, so they come before any edit or mask.
    const bool scores = request_.alternatives >= 0 && find_largest() >= 0;
    const float shift = largest_, log_total = scores ? score_alternatives() : 0;
    const int token = scores && request_.given >= 0 ? request_.given : choose();
    if (team_.rank == 0) {
      results_[0] = {token, 0};
      if (p_.chosen) p_.chosen[request_.row] = token < 0 ? 0 : token;
    }
    if (!scores || token < 0) return;
    if (team_.rank == 0) results_[0].value = logits_[token] - shift - log_total;
    team_.sync();
    for (int i = team_.rank; i < request_.edit_count; i += Team::kSize)
      if (edits_[i].token == token) results_[0].value = edits_[i].value - shift - log_total;
  }

 private:
  NK_ANYWHERE int choose() {
    apply_edits();
    is_masked_ = request_.mask_start > 0;
    is_listed_ = false;
    const int best = find_largest();
    if (best < 0 || request_.temperature == 0) return best;
    inverse_temperature_ = 1 / request_.temperature;
    uint32_t bound = kFarthest;
    for (int by_mass = request_.top_k == 0; by_mass <= (request_.top_p < 1); ++by_mass)
      bound = narrow(bound, by_mass ? 0 : request_.top_k);
    return draw(best, bound);
  }

  NK_ANYWHERE void apply_edits() {
    for (int i = team_.rank; i < request_.edit_count; i += Team::kSize) {
      Edit& edit = edits_[i];
      const float before = logits_[edit.token], penalty = request_.repetition_penalty;
      float logit = before + edit.value;
      if (edit.count >= 0) logit = logit > 0 ? logit / penalty : logit * penalty;
      if (edit.count > 0) logit = logit - request_.presence_penalty - edit.count * request_.frequency_penalty;
      logits_[edit.token] = logit;
      edit.value = before;
    }
    team_.sync();
  }

  /// Calls `visit(token, logit)` for this thread's share of the tokens that are left within `bound`. It may
  /// get others too: those that are farther, or have a logit of minus infinity.
  template <typename Visit>
  NK_ANYWHERE void for_each(uint32_t bound, Visit visit) const {
    if (is_listed_) {
      for (uint32_t at = team_.rank; at < shared_.listed; at += Team::kSize)
        visit(shared_.list[at], logits_[shared_.list[at]]);
      return;
    }
    const uint32_t* mask = reinterpret_cast<const uint32_t*>(p_.words + request_.mask_start);
    for (int first = team_.rank; first < p_.vocabulary; first += Team::kSize * Team::kLoads) {
      // One multiprocessor takes the whole row, so each instruction for a logit costs about 0.5 µs in all.
      const float* own = logits_ + first;
      const int left = p_.vocabulary - first;
      float logits[Team::kLoads], largest = -INFINITY;
      Team::unrolled([&](int i) { logits[i] = i * Team::kSize < left ? own[i * Team::kSize] : -INFINITY; });
      if (bound < kFarthest) {
        Team::unrolled([&](int i) { largest = logits[i] > largest ? logits[i] : largest; });
        if (distance_of(largest) > bound) continue;
      }
      if (is_masked_) {
        static_assert(Team::kLoads == 1 || Team::kSize % 32 == 0, "A thread's tokens share a bit's place.");
        const uint32_t* words = mask + (first >> 5);
        const int words_left = request_.mask_words - (first >> 5);
        Team::unrolled([&](int i) {
          const uint32_t bits = i * Team::kSize / 32 < words_left ? words[i * Team::kSize / 32] : 0;
          // A sum keeps a logit that is not finite in sight, as NaN.
          if (!(bits & 1u << (first & 31))) logits[i] += -INFINITY;
        });
      }
      Team::unrolled([&](int i) { visit(first + i * Team::kSize, logits[i]); });
    }
  }

  /// Sets `largest_`, and returns the first token that has it, or why there is none.
  NK_ANYWHERE int find_largest() {
    float largest = -INFINITY;
    int best = 0;
    bool has_nan = false;
    for_each(kFarthest, [&](int token, float logit) {
      has_nan |= logit != logit;
      if (logit > largest) largest = logit, best = token;
    });
    // Adding 0 makes -0 tie with 0.
    const uint64_t winner = team_.max(candidate(has_nan ? INFINITY : largest + 0.f, best));
    largest_ = score_of(winner);
    own_largest_ = largest;
    if (largest_ == -INFINITY && is_masked_) return kNoneAllowed;
    return fabsf(largest_) < INFINITY ? token_of(winner) : kNotFinite;
  }

  /// Reports the likeliest tokens, and returns the logarithm of the softmax's denominator.
  NK_ANYWHERE float score_alternatives() {
    double total = 0;
    for_each(kFarthest, [&](int, float logit) { total += Team::exp(logit - largest_); });
    team_.sum_before(total, total);
    const float log_total = logf(total);
    if (request_.alternatives > 0) narrow(kFarthest, request_.alternatives);
    uint64_t last = ~uint64_t{0};
    for (int place = 1; place <= request_.alternatives; ++place) {
      uint64_t next = 0;
      for_each(kFarthest, [&](int token, float logit) {
        const uint64_t key = candidate(logit + 0.f, token);
        if (logit > -INFINITY && key < last && key > next) next = key;
      });
      last = team_.max(next);
      if (team_.rank == 0)
        results_[place] = {last ? token_of(last) : -1, score_of(last) - largest_ - log_total};
    }
    return log_total;
  }

  NK_ANYWHERE uint32_t distance_of(float logit) const {
    return distance(largest_ - logit, inverse_temperature_);
  }

  /// The radix select. Returns the smallest distance that includes `count` tokens or, if that is 0, the top-p
  /// share of the probability that lies within `bound`.
  NK_ANYWHERE uint32_t narrow(uint32_t bound, int count) {
    // A distance that includes the largest logits of `count` threads includes that many tokens, and few more.
    // So a first round on those logits alone spares a histogram of the whole row.
    bool is_estimate = count > 0 && count <= Team::kSize / 2;
    uint32_t nearest = 0;
    uint64_t wanted = count;
    for (int shift = kDigitBits; shift >= 0;) {
      for (int bin = team_.rank; bin < kBins; bin += Team::kSize) shared_.low[bin] = shared_.high[bin] = 0;
      team_.sync();
      const auto weigh = [&](int, float logit) {
        const uint32_t key = distance_of(logit);
        if (key < nearest || key > bound || (count && key == kFarthest)) return;
        const uint32_t weight =
            count ? 1 : uint32_t(Team::exp((logit - largest_) * inverse_temperature_) * 0x1p31f);
        const uint32_t bin = (key - nearest) >> shift;
        if (weight > 0 && Team::add(shared_.low[bin], weight) + weight < weight)
          Team::add(shared_.high[bin], 1);
      };
      is_estimate ? weigh(0, own_largest_) : for_each(bound, weigh);
      team_.sync();

      const bool is_found = find_bin(wanted, !count && shift > 0);
      if (!is_found && !is_estimate) return bound;
      const uint32_t farthest = is_found ? nearest + ((shared_.bin + 1) << shift) - 1 : bound;
      if (farthest < bound) bound = farthest;
      if (!is_estimate) wanted = shared_.needed, nearest += shared_.bin << shift;
      if (shift > 0 && !is_listed_) try_listing(bound);
      if (!is_estimate) shift -= kDigitBits;
      is_estimate = false;
    }
    return bound;
  }

  /// Finds the bin in which the histogram's running sum reaches `wanted`, or else the top-p share of its
  /// total. Returns false if there is none.
  NK_ANYWHERE bool find_bin(uint64_t wanted, bool takes_share) {
    constexpr int kOwnBins = kBins / Team::kSize;
    const auto weight_of = [&](int bin) { return uint64_t{shared_.high[bin]} << 32 | shared_.low[bin]; };
    uint64_t own = 0, total;
    for (int i = 0; i < kOwnBins; ++i) own += weight_of(team_.rank * kOwnBins + i);
    uint64_t before = team_.sum_before(own, total);
    if (takes_share) wanted = fmax(1., double(total) * request_.top_p);
    if (before < wanted && wanted <= before + own) {
      int bin = team_.rank * kOwnBins;
      for (; before + weight_of(bin) < wanted; ++bin) before += weight_of(bin);
      shared_.bin = bin;
      shared_.needed = wanted - before;
    }
    team_.sync();
    return wanted <= total;
  }

  /// Lists the tokens within `bound`, unless they are too many.
  NK_ANYWHERE void try_listing(uint32_t bound) {
    if (team_.rank == 0) shared_.listed = 0;
    team_.sync();
    bool has_room = true;
    for_each(bound, [&](int token, float logit) {
      if (!has_room || logit == -INFINITY || distance_of(logit) > bound) return;
      const uint32_t at = Team::add(shared_.listed, 1);
      has_room = at < kListLength;
      if (has_room) shared_.list[at] = token;
    });
    team_.sync();
    is_listed_ = shared_.listed <= kListLength;
  }

  NK_ANYWHERE int draw(int best, uint32_t bound) {
    const Noise noise(request_.seed, request_.position);
    float highest = noise(best);
    // A token can win only if the most noise would lift it over the likeliest token with its own noise.
    const float reach = fminf(33 * kLn2 - highest, -logf(request_.min_p));
    for_each(bound, [&](int token, float logit) {
      const float below = (largest_ - logit) * inverse_temperature_;
      if (below > reach || distance_of(logit) > bound) return;
      const uint32_t bits = noise.bits(token);
      // This bound on the noise needs no logarithm, and rules out nearly every token.
      if ((Team::leading_zeros(bits) + 1) * kLn2 - below < highest) return;
      const float score = Noise::gumbel(bits) - below;
      if (score > highest || (score == highest && token < best)) highest = score, best = token;
    });
    return token_of(team_.max(candidate(highest, best)));
  }

  const Params& p_;
  const Request request_;
  float* const logits_;
  Logprob* const results_;
  Edit* const edits_;
  const Team team_;
  Shared& shared_;
  /// The largest logit of the row, and of this thread's share of it.
  float largest_ = 0, own_largest_ = 0;
  float inverse_temperature_ = 1;
  bool is_masked_ = false, is_listed_ = false;
};

}  // namespace nk::sample
