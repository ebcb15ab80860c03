// lib/loaders/torch/libtorch/nvidia-libraries.ts declares these for TypeScript.
#include "os/forwarding.h"

#include "addon.h"
#include "os/system.h"

namespace nk {

void defineForwarding(Exports& exports) {
  exports.define("forwardingFunction", [](Runtime& runtime, Arguments info) {
    bool lossless;
    auto* fallback = reinterpret_cast<void*>(info[1].As<Napi::BigInt>().Uint64Value(&lossless));
    void* function = system::forwardingFunction(textOf(info[0]), fallback);
    return Napi::BigInt::New(runtime.env, reinterpret_cast<uint64_t>(function));
  });

  exports.define("forwardToLibrary", [](Runtime&, Arguments info) {
    system::forwardTo(system::openLibraryKeepingSignals(textOf(info[0])));
  });
}

}  // namespace nk
