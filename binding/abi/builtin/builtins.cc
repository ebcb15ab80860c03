#include "op.h"
#include "ops/add_one/add_one.h"
#include "ops/concatenate/concatenate.h"

namespace nk::builtin {

namespace {

void addOne(Device& device, Tensor out, Tensor x) {
  add_one::run(gpuOf(device), {out.data(), x.data(), x.numel(), x.dtype});
}

void join(Device& device, Tensor out, List tensors, int64_t rows) {
  std::vector<concatenate::Source> sources;
  sources.reserve(tensors.size());
  for (const Value& value : tensors) {
    if (const int64_t bytes = value.tensor.bytes()) sources.push_back({value.tensor.data(), bytes / rows});
  }
  concatenate::run(gpuOf(device), out.data(), rows, sources);
}

}  // namespace

void defineAll(Exports& exports) {
  Exports ops{exports.runtime, Napi::Object::New(exports.runtime.env)};
  define(ops, "add_one", addOne);
  define(ops, "concatenate", join);
  defineAttention(ops);
  defineDeltaRule(ops);
  defineElementwise(ops, exports);
  defineMatmul(ops);
  defineQuantized(ops);
  defineExperts(ops);
  defineLineOps(ops);
  defineMegakernel(ops);
  defineSampling(ops);
  exports.object.Set("builtins", ops.object);
  // A hash of the sources in cuda/. A pack fits this addon only if it was built from the same.
  exports.object.Set("kernelSources", NK_KERNEL_SOURCES);
}

}  // namespace nk::builtin
