#include "addon.h"

#include "abi/builtin/op.h"
#include "abi/module.h"
#include "abi/torch/library.h"
#include "abi/tvm_ffi.h"
#include "call/exchange.h"
#include "call/tensor_ops.h"

namespace nk {

Napi::Error currentError(Runtime& runtime) {
  Napi::Env env = runtime.env;
  auto make = [&](ErrorCode code, const char* message) {
    return Napi::Error(
        env, runtime.hooks.error.Call({Napi::String::New(env, code), Napi::String::New(env, message)}));
  };
  try {
    throw;
  } catch (const Napi::Error& error) {
    return error;
  } catch (const Failure& failure) {
    return make(failure.code, failure.what());
  } catch (const std::bad_alloc&) {
    return make("OUT_OF_MEMORY", "The process is out of host memory.");
  } catch (const std::exception& exception) {
    return make("KERNEL_FAILED", exception.what());
  } catch (...) {
    return make("KERNEL_FAILED", "The kernel threw an exception of unknown type.");
  }
}

namespace {

Napi::Object initialize(Napi::Env env, Napi::Object object) {
  auto runtime = std::make_shared<Runtime>(env);
  env.AddCleanupHook([runtime] { runtime->close(); });
  Exports exports{*runtime, object};

  exports.define("setHooks", [](Runtime& runtime, Arguments info) {
    auto hooks = info[0].As<Napi::Object>();
    auto function = [&](const char* name) { return Napi::Persistent(hooks.Get(name).As<Napi::Function>()); };
    auto frame = hooks.Get("frame").As<Napi::ArrayBuffer>();
    runtime.hooks = {function("error"), function("tensor"), function("packTraits"), function("packModule"),
                     Napi::Persistent(frame)};
    runtime.frame = static_cast<const double*>(frame.Data());
  });
  exports.define("dispose",
                 [](Runtime&, Arguments info) { info[0].As<Napi::External<Held>>().Data()->object.reset(); });

  defineCuda(exports);
  defineMemory(exports);
  defineMailboxes(exports);
  defineTransfers(exports);
  defineTensorOps(exports);
  defineDLPack(exports);
  defineSharing(exports);
  defineModules(exports);
  defineNccl(exports);
  defineNvrtc(exports);
  builtin::defineAll(exports);
  tvm_ffi::define(exports);
#ifndef _WIN32
  defineForwarding(exports);
  torch::define(exports);
#endif
  return object;
}

}  // namespace

NODE_API_MODULE(node_kernels, initialize)

}  // namespace nk
