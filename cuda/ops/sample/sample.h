// Chooses a token from each of some rows of logits, each with settings of its own. row.h has the method.
#pragma once

#include "kernel_constants.h"
#include "launch/gpu.h"

namespace nk::sample {

/// A change to one token's logit. A request has at most one for each token.
struct Edit {
  int32_t token;
  /// How often the token is in the answer. It is 0 for one that is only in the prompt, and -1 for one in
  /// neither.
  int32_t count;
  /// The logit bias. The op overwrites it with the logit as it was before.
  float value;
};

/// lib/ops/sample/sample.ts writes these fields in this order.
struct Request {
  uint64_t seed;
  int32_t row;
  /// The position of the token whose successor is wanted.
  int32_t position;
  float temperature, top_p, min_p;
  float repetition_penalty, presence_penalty, frequency_penalty;
  int32_t top_k;
  /// How many of the likeliest tokens to report. -1 asks for no log-probabilities at all.
  int32_t alternatives;
  /// The token to report in place of a draw, or -1.
  int32_t given;
  /// Where its edits and its mask of allowed tokens are in `Params::words`. A `mask_start` of 0 allows all.
  int32_t edit_start, edit_count, mask_start, mask_words;
  int32_t unused;
};
static_assert(sizeof(Request) == 4 * kRequestWords);

struct Logprob {
  int32_t token;
  float value;
};

struct Params {
  /// [requests, width]: the token, or `kNotFinite` or `kNoneAllowed`, and then the alternatives. Those are -1
  /// where the row has too few finite logits.
  Logprob* results;
  /// Receives each request's token at the index of its row, or 0 if it has none. May be null.
  int32_t* chosen;
  /// Edits change them in place.
  float* logits;
  /// The requests, and then what they point to.
  int32_t* words;
  int64_t row_stride;
  int vocabulary, requests, width;
};

/// A null `gpu` means the CPU.
void run(Gpu* gpu, const Params& params);

/// A block takes one request.
inline constexpr int kThreads = 1024;

NK_DECLARE_KERNEL(sample, Params)

}  // namespace nk::sample
