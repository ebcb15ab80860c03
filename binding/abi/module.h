// Run-time compilation, and the launching of functions from CUDA modules.
// lib/loaders/module/module-binding.ts declares these exports for TypeScript.
#pragma once

#include "call/exports.h"

namespace nk {

template <class T>
Napi::Array arrayOf(Napi::Env env, const std::vector<T>& items) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); ++i) array.Set(i, items[i]);
  return array;
}

void defineModules(Exports& exports);
void defineNccl(Exports& exports);
void defineNvrtc(Exports& exports);

}  // namespace nk
