#include "call.h"

#include <cstring>

#include "core/graph.h"

namespace nk {

namespace {

// Reads what lib/runtime/native/frame.ts wrote.
class FrameReader {
 public:
  // With `orders`, the current stream is made to wait for earlier work on each tensor that is read.
  explicit FrameReader(Runtime& runtime, bool orders = true)
      : runtime_(runtime),
        next_(runtime.frame),
        orders_(orders),
        device(runtime.device(static_cast<int>(integer()))) {
    device.activate();
    if (orders) device.mailboxes.noteWork();
  }

  int64_t integer() { return static_cast<int64_t>(*next_++); }

  void read(Value& value) {
    int64_t tag = integer();
    value.kind = static_cast<Value::Kind>(tag);
    switch (tag) {
      case Value::kNone:
        return;
      case Value::kTensor:
        return readTensor(value.tensor);
      case Value::kFloat:
        value.real = *next_++;
        return;
      case Value::kString: {
        size_t bytes = integer();
        value.text.assign(reinterpret_cast<const char*>(next_), bytes);
        next_ += (bytes + 7) / 8;
        return;
      }
      case Value::kList:
        value.list.resize(integer());
        for (Value& item : value.list) read(item);
        return;
      case frame_tags::kBigInt:
        value.kind = Value::kInt;
        std::memcpy(&value.integer, next_++, 8);
        return;
      default:
        value.integer = integer();
    }
  }

 private:
  void readTensor(TensorView& tensor) {
    tensor.storage = runtime_.slot(integer());
    bool writes = integer();
    tensor.byteOffset = integer();
    tensor.dtype = unpackDType(integer());
    tensor.ndim = integer();
    for (int i = 0; i < tensor.ndim; ++i) tensor.shape[i] = integer();
    for (int i = 0; i < tensor.ndim; ++i) tensor.strides[i] = integer();
    if (!tensor.storage) throw Failure("DISPOSED", "A tensor argument has been disposed.");
    if (!orders_) return;
    tensor.storage->use(tensor.storage->device.isCuda() ? device.currentStream() : nullptr, writes);
  }

  Runtime& runtime_;
  const double* next_;
  const bool orders_;

 public:
  Device& device;
};

// Argument lists are reused, so a call allocates nothing; but they must not keep tensors alive.
struct ArgumentList {
  ~ArgumentList() {
    for (Value& value : values) {
      value.tensor.storage.reset();
      value.list.clear();
    }
  }

  std::vector<Value>& values;
};

using Callee = std::function<void(const Call&, Value&)>;

// A kernel accesses a CPU tensor on the host at the time of the call, which a graph replay would not repeat.
void refuseCpuTensors(const Value& value) {
  for (const Value& item : value.list) refuseCpuTensors(item);
  if (value.kind != Value::kTensor || value.tensor.storage->device.isCuda()) return;
  throw Failure(
      "CAPTURE_FAILED",
      "A call with a tensor on the CPU cannot be captured in a graph, because replays would not use "
      "the tensor again. Make the call before or after captureGraph.");
}

void callInCapture(const Callee& callee, const Call& call, Value& result) {
  call.device.refuseInOtherCapture();
  for (size_t i = 0; i < call.count; ++i) refuseCpuTensors(call.arguments[i]);
  try {
    callee(call, result);
  } catch (...) {
    call.device.capture->checkIntact();  // a better explanation than the kernel's own
    throw;
  }
  call.device.capture->checkIntact();
}

TensorView firstTensor(FrameReader frame) {
  frame.integer();
  Value value;
  frame.read(value);
  return std::move(value.tensor);
}

}  // namespace

Napi::Function makeCallable(Runtime& runtime, std::function<void(const Call&, Value&)> callee) {
  auto values = std::make_shared<std::vector<Value>>();
  return makeFunction(runtime, [values, callee = std::move(callee)](Runtime& runtime, Arguments) {
    FrameReader frame(runtime);
    ArgumentList list{*values};
    values->resize(frame.integer());
    for (Value& value : *values) frame.read(value);
    Value result;
    Call call{frame.device, values->data(), values->size()};
    frame.device.blameFaults(
        [&] { runtime.capturing ? callInCapture(callee, call, result) : callee(call, result); });
    return result.kind == Value::kNone ? Napi::Value() : toJavaScript(runtime, result);
  });
}

TensorView frameTensor(Runtime& runtime) { return firstTensor(FrameReader(runtime)); }

TensorView unorderedFrameTensor(Runtime& runtime) { return firstTensor(FrameReader(runtime, false)); }

Napi::Value toJavaScript(Runtime& runtime, const TensorView& tensor) {
  Napi::Env env = runtime.env;
  auto number = [&](int64_t value) { return Napi::Number::New(env, value); };
  auto numbers = [&](const int64_t* values) {
    Napi::Array array = Napi::Array::New(env, tensor.ndim);
    for (int i = 0; i < tensor.ndim; ++i) array.Set(i, number(values[i]));
    return array;
  };
  runtime.incoming = tensor.storage;
  return runtime.hooks.tensor.Call({number(tensor.storage->device.ordinal), number(packDType(tensor.dtype)),
                                    numbers(tensor.shape), numbers(tensor.strides),
                                    number(tensor.byteOffset)});
}

Napi::Value toJavaScript(Runtime& runtime, const Value& value) {
  constexpr int64_t kMaxSafeInteger = (int64_t{1} << 53) - 1;
  Napi::Env env = runtime.env;
  switch (value.kind) {
    case Value::kNone:
      return env.Null();
    case Value::kFloat:
      return Napi::Number::New(env, value.real);
    case Value::kBool:
      return Napi::Boolean::New(env, value.integer);
    case Value::kString:
      return Napi::String::New(env, value.text);
    case Value::kTensor:
      return toJavaScript(runtime, value.tensor);
    case Value::kList: {
      Napi::Array array = Napi::Array::New(env, value.list.size());
      for (uint32_t i = 0; i < value.list.size(); ++i) array.Set(i, toJavaScript(runtime, value.list[i]));
      return array;
    }
    default:
      if (value.integer > kMaxSafeInteger || value.integer < -kMaxSafeInteger) {
        return Napi::BigInt::New(env, value.integer);
      }
      return Napi::Number::New(env, value.integer);
  }
}

}  // namespace nk
