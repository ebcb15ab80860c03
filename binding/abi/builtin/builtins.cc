#include "op.h"
#include "ops/add_one/add_one.h"

namespace nk::builtin {

namespace {

void addOne(Device& device, Tensor out, Tensor x) {
  add_one::run(gpuOf(device), {dataOf<float>(&out), dataOf<float>(&x), x.numel()});
}

}  // namespace

void defineAll(Exports& exports) {
  Exports ops{exports.runtime, Napi::Object::New(exports.runtime.env)};
  define(ops, "add_one", addOne);
  defineAttention(ops);
  defineElementwise(ops, exports);
  defineMatmul(ops);
  defineLineOps(ops);
  defineMegakernel(ops);
  exports.object.Set("builtins", ops.object);
  // A hash of the sources in cuda/. A pack fits this addon only if it was built from the same.
  exports.object.Set("kernelSources", NK_KERNEL_SOURCES);
}

}  // namespace nk::builtin
