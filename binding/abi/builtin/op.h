// Turns a plain C++ function into a built-in op. Its signature in TypeScript has checked the arguments'
// types.
#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include "call/call.h"
#include "call/pack_gpu.h"

namespace nk::builtin {

using Tensor = const TensorView&;
// Null when the argument was left out.
using OptionalTensor = const TensorView*;
using List = const std::vector<Value>&;
using Text = const std::string&;

template <class T>
T* dataOf(OptionalTensor tensor) {
  return tensor ? reinterpret_cast<T*>(tensor->data()) : nullptr;
}

template <class Parameter>
Parameter argumentAs(const Value& value) {
  if constexpr (std::is_same_v<Parameter, Tensor>) {
    return value.tensor;
  } else if constexpr (std::is_same_v<Parameter, OptionalTensor>) {
    return value.kind == Value::kTensor ? &value.tensor : nullptr;
  } else if constexpr (std::is_same_v<Parameter, List>) {
    return value.list;
  } else if constexpr (std::is_same_v<Parameter, Text>) {
    return value.text;
  } else if constexpr (std::is_floating_point_v<Parameter>) {
    return static_cast<Parameter>(value.real);
  } else {
    return static_cast<Parameter>(value.integer);
  }
}

// Makes `ops[name]` call `function`, which takes the call's device and then the op's arguments, and returns
// nothing, a bool or an integer.
template <class Result, class... Parameters>
void define(Exports& ops, const char* name, Result (*function)(Device&, Parameters...)) {
  auto callee = [function](const Call& call, Value& result) {
    if (call.count != sizeof...(Parameters)) {
      throw Failure("INVALID_ARGUMENT", "A built-in op was given the wrong number of arguments.");
    }
    auto invoke = [&]<size_t... Index>(std::index_sequence<Index...>) {
      return function(call.device, argumentAs<Parameters>(call.arguments[Index])...);
    };
    if constexpr (std::is_void_v<Result>) {
      invoke(std::index_sequence_for<Parameters...>{});
    } else {
      result.integer = invoke(std::index_sequence_for<Parameters...>{});
      result.kind = std::is_same_v<Result, bool> ? Value::kBool : Value::kInt;
    }
  };
  ops.object.Set(name, makeCallable(ops.runtime, callee));
}

void defineAttention(Exports& ops);
void defineDeltaRule(Exports& ops);
void defineElementwise(Exports& ops, Exports& exports);
void defineMatmul(Exports& ops);
void defineQuantized(Exports& ops);
void defineExperts(Exports& ops);
void defineLineOps(Exports& ops);
void defineMegakernel(Exports& ops);
void defineSampling(Exports& ops);
// Exports all of the above as `builtins`.
void defineAll(Exports& exports);

}  // namespace nk::builtin
