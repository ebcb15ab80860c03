// lib/loaders/torch/native.ts declares these for TypeScript.
#include <map>
#include <mutex>

#include "library.h"
#include "stand_ins.h"

namespace nk::torch {

namespace {

// Never destroyed: kernels' destructors run at exit, in no fixed order.
auto& libraries = *new std::map<std::string, std::unique_ptr<Library>>;
std::mutex librariesMutex;

system::RelinkPlan::Extent extentOf(Napi::Value value) {
  if (value.IsUndefined()) return {};
  auto object = value.As<Napi::Object>();
  auto field = [&](const char* name) { return object.Has(name) ? integerOf(object.Get(name)) : 0; };
  return {field("offset"), field("address"), field("size")};
}

system::RelinkPlan planOf(Napi::Object object) {
  system::RelinkPlan plan{{}, extentOf(object.Get("constructors")), extentOf(object.Get("deviceCode"))};
  auto patches = object.Get("patches").As<Napi::Array>();
  for (uint32_t i = 0; i < patches.Length(); ++i) {
    auto patch = patches.Get(i).As<Napi::Object>();
    auto bytes = patch.Get("bytes").As<Napi::Buffer<char>>();
    plan.patches.push_back({integerOf(patch.Get("offset")), {bytes.Data(), bytes.Length()}});
  }
  return plan;
}

std::vector<std::string> textsOf(Napi::Value value) {
  auto array = value.As<Napi::Array>();
  std::vector<std::string> texts;
  for (uint32_t i = 0; i < array.Length(); ++i) texts.push_back(textOf(array.Get(i)));
  return texts;
}

Napi::Value describe(Napi::Env env, const Operator& op) {
  Napi::Array keys = Napi::Array::New(env);
  for (const std::string& key : op.keys) keys.Set(keys.Length(), key);
  Napi::Object object = Napi::Object::New(env);
  object.Set("name", op.name);
  object.Set("overload", op.overload);
  object.Set("schema", op.schema);
  object.Set("keys", keys);
  return object;
}

Napi::Value addressOf(Napi::Env env, void* function) {
  return function ? Napi::BigInt::New(env, reinterpret_cast<uint64_t>(function)) : env.Undefined();
}

std::unique_ptr<Library> makeLibrary(Napi::Value libtorch) {
  if (libtorch.IsUndefined()) return makeStableLibrary();
  auto object = libtorch.As<Napi::Object>();
  return makeClassicLibrary(textOf(object.Get("folder")), object.Get("cuda").ToBoolean());
}

}  // namespace

void define(Exports& exports) {
  exports.define("torchShimFunction", [](Runtime& runtime, Arguments info) {
    return addressOf(runtime.env, system::findOwnSymbol(textOf(info[0])));
  });

  exports.define("torchSuppliesAtenOp", [](Runtime& runtime, Arguments info) {
    return Napi::Boolean::New(runtime.env, suppliesAtenOp(textOf(info[0])));
  });

  exports.define("torchReplacement", [](Runtime& runtime, Arguments info) {
    return addressOf(runtime.env, replacementFor(textOf(info[0])));
  });

  exports.define("torchFailingFunction", [](Runtime& runtime, Arguments info) {
    return addressOf(runtime.env, failingFunction(textOf(info[0])));
  });

  exports.define("torchNewerCxxSymbol", [](Runtime& runtime, Arguments info) {
    return addressOf(runtime.env, newerCxxSymbol(textOf(info[0]), textOf(info[1])));
  });

  exports.define("torchMemberName", [](Runtime&, Arguments info) {
    return std::string(enumerationOf(textOf(info[0])[0]).nameOf(integerOf(info[1])));
  });

  exports.define("torchOpen", [](Runtime& runtime, Arguments info) {
    std::lock_guard lock(librariesMutex);
    system::findOwnSymbol("");  // pins the addon
    std::unique_ptr<Library>& library = libraries[textOf(info[0])];
    if (!library) {
      std::unique_ptr<Library> fresh = makeLibrary(info[3]);
      fresh->load(textOf(info[1]), planOf(info[2].As<Napi::Object>()));
      library = std::move(fresh);
    }
    Napi::Array ops = Napi::Array::New(runtime.env);
    for (const Operator& op : library->operators) ops.Set(ops.Length(), describe(runtime.env, op));
    return ops;
  });

  exports.define("torchFunction", [](Runtime& runtime, Arguments info) {
    std::lock_guard lock(librariesMutex);
    Library* library = libraries.at(textOf(info[0])).get();
    size_t op = integerOf(info[1]), key = integerOf(info[2]);
    Signature signature = library->prepare({textsOf(info[3]), textsOf(info[4])});
    return makeCallable(
        runtime, [=](const Call& call, Value& result) { library->call(op, key, signature, call, result); });
  });
}

}  // namespace nk::torch
