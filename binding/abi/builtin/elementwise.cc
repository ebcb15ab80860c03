// The last step of an elementwise op's call. lib/ops/elementwise/backends writes the arguments.
#include <bit>

#include "op.h"
#include "ops/elementwise/interpreter.h"

namespace nk::builtin {

namespace {

uint64_t wordOf(const Value& value) {
  if (value.kind == Value::kTensor) return reinterpret_cast<uintptr_t>(value.tensor.data());
  return value.kind == Value::kFloat ? std::bit_cast<uint64_t>(value.real) : value.integer;
}

// CUDA allows 4 KiB of parameters. The driver copies only as many words as the kernel declares.
struct Words {
  uint64_t values[512];
};

constexpr Kernel<Words> kGenerated{"elementwise"};

// The arguments are the kernel's words, then its blocks and threads, then the two numbers that end its
// symbol.
void launchGenerated(const Call& call, Value&) {
  const size_t count = call.count - 4;
  Words words;
  if (count > std::size(words.values))
    throw Failure("INVALID_ARGUMENT", "A kernel was given too many words.");
  for (size_t i = 0; i < count; ++i) words.values[i] = wordOf(call.arguments[i]);
  auto setting = [&](int index) { return static_cast<int>(call.arguments[count + index].integer); };
  gpuOf(call.device)
      ->launch(kGenerated, {.sizes = {setting(2), setting(3)}}, {{setting(0)}, setting(1)}, words);
}

// The arguments are the tensors, then the numbers.
struct Interpreted {
  void operator()(const Call& call, Value&) {
    tensors.clear();
    numbers.clear();
    for (const Value& value : std::span(call.arguments, call.count)) {
      value.kind == Value::kTensor ? tensors.push_back(value.tensor.toDLTensor())
                                   : numbers.push_back(wordOf(value));
    }
    interpreter.run(tensors, numbers);
  }

  elementwise::Interpreter interpreter;
  std::vector<DLTensor> tensors;
  std::vector<uint64_t> numbers;
};

}  // namespace

void defineElementwise(Exports& ops, Exports& exports) {
  ops.object.Set("elementwise", makeCallable(ops.runtime, launchGenerated));
  exports.define("elementwiseInterpreter", [](Runtime& runtime, Arguments info) {
    const auto code = info[0].As<Napi::Int32Array>();
    const std::span instructions(reinterpret_cast<const elementwise::Instruction*>(code.Data()),
                                 code.ByteLength() / sizeof(elementwise::Instruction));
    return makeCallable(runtime, Interpreted{elementwise::Interpreter(instructions)});
  });
}

}  // namespace nk::builtin
