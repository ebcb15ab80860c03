// How a file of the binding gives functions and objects to JavaScript.
#pragma once

#include <napi.h>

#include <memory>
#include <type_traits>

#include "core/runtime.h"
#include "os/failure.h"

namespace nk {

using Arguments = const Napi::CallbackInfo&;

// The exception being handled, as a KernelError.
Napi::Error currentError(Runtime& runtime);

// `body` takes (Runtime&, Arguments) and returns nothing, or anything that Napi::Value::From accepts.
template <class Body>
Napi::Function makeFunction(Runtime& runtime, Body body) {
  return Napi::Function::New(runtime.env, [&runtime, body](Arguments info) -> Napi::Value {
    try {
      if constexpr (std::is_void_v<decltype(body(runtime, info))>) {
        body(runtime, info);
        return {};
      } else {
        return Napi::Value::From(runtime.env, body(runtime, info));
      }
    } catch (...) {
      throw currentError(runtime);
    }
  });
}

struct Exports {
  template <class Body>
  void define(const char* name, Body body) {
    object.Set(name, makeFunction(runtime, body));
  }

  Runtime& runtime;
  Napi::Object object;
};

inline int64_t integerOf(Napi::Value value) { return value.As<Napi::Number>().Int64Value(); }

inline std::string textOf(Napi::Value value) { return value.As<Napi::String>().Utf8Value(); }

// The device with this ordinal, its context made current.
inline Device& deviceOf(Runtime& runtime, Napi::Value ordinal) {
  Device& device = runtime.device(static_cast<int>(integerOf(ordinal)));
  device.activate();
  return device;
}

// Keeps an object alive, with the devices that it points at. It may be destroyed on any thread.
struct Held {
  ~Held() { runtime->dropFromAnyThread(std::move(object)); }

  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<void> object;
};

// An opaque handle, freed by the `dispose` export or by garbage collection.
inline Napi::Value makeHandle(Runtime& runtime, std::shared_ptr<void> object) {
  return Napi::External<Held>::New(runtime.env, new Held{runtime.shared_from_this(), std::move(object)},
                                   [](Napi::Env, Held* held) { delete held; });
}

template <class T>
T& fromHandle(Napi::Value handle) {
  auto* object = static_cast<T*>(handle.As<Napi::External<Held>>().Data()->object.get());
  if (!object) throw Failure("DISPOSED", "This object has been disposed.");
  return *object;
}

// Keeps `part` of a handle's object alive, even if the handle is disposed of.
template <class T>
std::shared_ptr<T> shareFromHandle(Napi::Value handle, T& part) {
  return {handle.As<Napi::External<Held>>().Data()->object, &part};
}

}  // namespace nk
