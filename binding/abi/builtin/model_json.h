// Reads the JSON arguments of the megakernel's ops, with JavaScript's own parser.
#pragma once

#include <napi.h>

#include <string>
#include <vector>

#include "megakernel/megakernel.h"
#include "os/failure.h"

namespace nk::builtin {

inline void requireFit(bool condition) {
  if (!condition) throw Failure("INVALID_ARGUMENT", "The arguments do not fit the model's shape.");
}

// The result is valid until a call with another text.
const megakernel::ModelShape& parseModelShape(Napi::Env env, const std::string& text);
megakernel::Sampling parseSampling(Napi::Env env, const std::string& text);
std::vector<int> parseTokens(Napi::Env env, const std::string& text);

}  // namespace nk::builtin
