#include "tvm_ffi.h"

#include <tvm/ffi/extra/c_env_api.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "call/exchange.h"
#include "module.h"
#include "os/system.h"

#define NK_TVM_FFI_FUNCTIONS(X)               \
  X(TVMFFIEnvSetStream)                       \
  X(TVMFFIEnvSetDLPackManagedTensorAllocator) \
  X(TVMFFIErrorMoveFromRaised)                \
  X(TVMFFIFunctionCall)                       \
  X(TVMFFIFunctionGetGlobal)                  \
  X(TVMFFIObjectDecRef)                       \
  X(TVMFFITensorFromDLPackVersioned)          \
  X(TVMFFITensorToDLPackVersioned)

namespace nk::tvm_ffi {

namespace {

struct {
#define NK_DECLARE(name) decltype(&::name) name;
  NK_TVM_FFI_FUNCTIONS(NK_DECLARE)
#undef NK_DECLARE
} api;

// The runtime whose call is running on this thread, for kernels that allocate.
thread_local Runtime* caller = nullptr;

struct ObjectDeleter {
  void operator()(void* object) const { api.TVMFFIObjectDecRef(object); }
};
using Object = std::unique_ptr<void, ObjectDeleter>;

Object own(const TVMFFIAny& any) {
  return Object(any.type_index >= kTVMFFIStaticObjectBegin ? any.v_obj : nullptr);
}

std::string toString(const TVMFFIByteArray& bytes) { return {bytes.data, bytes.size}; }

void check(int status) {
  if (status == 0) return;
  TVMFFIObjectHandle handle = nullptr;
  api.TVMFFIErrorMoveFromRaised(&handle);
  if (!handle) throw Failure("KERNEL_FAILED", "The kernel failed without giving a reason.");
  Object error(handle);
  const TVMFFIErrorCell* cell = TVMFFIErrorGetCellPtr(handle);
  std::string kind = toString(cell->kind);
  if (kind == "MemoryError") throw Failure("OUT_OF_MEMORY", toString(cell->message));
  throw Failure("KERNEL_FAILED", kind + ": " + toString(cell->message));
}

int allocateForKernel(DLTensor* prototype, DLManagedTensorVersioned** result, void* errorContext,
                      void (*setError)(void*, const char*, const char*)) {
  try {
    if (!caller) throw Failure("KERNEL_FAILED", "A kernel may allocate only on the thread that called it.");
    TensorView view = TensorView::describe(*prototype);
    caller->device(prototype->device).allocate(view);
    *result = exportTensor(view);
    return 0;
  } catch (const Failure& failure) {
    bool memory = std::strcmp(failure.code, "OUT_OF_MEMORY") == 0;
    setError(errorContext, memory ? "MemoryError" : "RuntimeError", failure.what());
    return -1;
  }
}

// Converts arguments, and owns whatever the converted values point at.
class Packer {
 public:
  // With `borrowed`, a tensor is passed as a view kept there; without, as an object that the callee may keep.
  TVMFFIAny pack(const Value& value, DLTensor* borrowed) {
    TVMFFIAny any{};
    switch (value.kind) {
      case Value::kNone:
        break;
      case Value::kInt:
      case Value::kBool:
        any.type_index = value.kind == Value::kInt ? kTVMFFIInt : kTVMFFIBool;
        any.v_int64 = value.integer;
        break;
      case Value::kFloat:
        any.type_index = kTVMFFIFloat;
        any.v_float64 = value.real;
        break;
      case Value::kString:
        any.type_index = kTVMFFIRawStr;
        any.v_c_str = value.text.c_str();
        break;
      case Value::kDType:
        any.type_index = kTVMFFIDataType;
        any.v_dtype = unpackDType(value.integer);
        break;
      case Value::kDevice:
        any.type_index = kTVMFFIDevice;
        any.v_device = caller->device(static_cast<int>(value.integer)).toDLDevice();
        break;
      case Value::kTensor:
        if (borrowed) {
          *borrowed = value.tensor.toDLTensor();
          any.type_index = kTVMFFIDLTensorPtr;
          any.v_ptr = borrowed;
        } else {
          check(api.TVMFFITensorFromDLPackVersioned(exportTensor(value.tensor), 0, 0, &any.v_ptr));
          any.type_index = kTVMFFITensor;
          objects_.push_back(own(any));
        }
        break;
      case Value::kList:
        any = packList(value.list);
        objects_.push_back(own(any));
    }
    return any;
  }

 private:
  TVMFFIAny packList(const std::vector<Value>& list) {
    std::vector<TVMFFIAny> items;
    for (const Value& item : list) items.push_back(pack(item, nullptr));
    TVMFFIByteArray name{"ffi.Array", std::strlen("ffi.Array")};
    TVMFFIObjectHandle constructor = nullptr;
    check(api.TVMFFIFunctionGetGlobal(&name, &constructor));
    Object held(constructor);
    TVMFFIAny array{};
    check(api.TVMFFIFunctionCall(constructor, items.data(), items.size(), &array));
    return array;
  }

  std::vector<Object> objects_;
};

void unpack(const TVMFFIAny& any, Value& value) {
  switch (any.type_index) {
    case kTVMFFINone:
      return;
    case kTVMFFIInt:
    case kTVMFFIBool:
      value.kind = any.type_index == kTVMFFIInt ? Value::kInt : Value::kBool;
      value.integer = any.v_int64;
      return;
    case kTVMFFIFloat:
      value.kind = Value::kFloat;
      value.real = any.v_float64;
      return;
    case kTVMFFISmallStr:
    case kTVMFFIStr:
      value.kind = Value::kString;
      value.text = toString(any.type_index == kTVMFFIStr ? *TVMFFIBytesGetByteArrayPtr(any.v_obj)
                                                         : TVMFFISmallBytesGetContentByteArray(&any));
      return;
    case kTVMFFITensor: {
      DLManagedTensorVersioned* managed = nullptr;
      check(api.TVMFFITensorToDLPackVersioned(any.v_obj, &managed));
      value.kind = Value::kTensor;
      value.tensor = importTensor(*caller, managed);
      return;
    }
    case kTVMFFIArray:
    case kTVMFFIList: {
      auto* cell = reinterpret_cast<const TVMFFISeqCell*>(any.v_obj + 1);
      value.kind = Value::kList;
      value.list.resize(cell->size);
      for (int64_t i = 0; i < cell->size; ++i) unpack(static_cast<TVMFFIAny*>(cell->data)[i], value.list[i]);
      return;
    }
    default:
      throw Failure("KERNEL_FAILED", "The kernel returned a value of tvm-ffi type " +
                                         std::to_string(any.type_index) + ", which has no JavaScript form.");
  }
}

}  // namespace

void openRuntime(const std::string& path) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  if (api.TVMFFIEnvSetStream) return;
  void* library = system::openLibraryKeepingSignals(path);
#define NK_BIND(name) api.name = reinterpret_cast<decltype(&::name)>(system::findSymbol(library, #name));
  NK_TVM_FFI_FUNCTIONS(NK_BIND)
#undef NK_BIND
  check(api.TVMFFIEnvSetDLPackManagedTensorAllocator(allocateForKernel, 1, nullptr));
}

TVMFFISafeCallType findFunction(const std::string& library, const std::string& name) {
  void* symbol = system::findSymbol(system::openLibrary(library), "__tvm_ffi_" + name);
  if (!symbol) throw Failure("LOAD_FAILED", library + " has no function " + name + ".");
  return reinterpret_cast<TVMFFISafeCallType>(symbol);
}

void invoke(TVMFFISafeCallType function, const Call& call, Value& result, bool lendTensors) {
  constexpr size_t kMaxArguments = 128;
  if (call.count > kMaxArguments) {
    throw Failure("INVALID_ARGUMENT", "An op takes at most " + std::to_string(kMaxArguments) + " arguments.");
  }
  caller = &call.device.runtime;
  if (call.device.isCuda()) {
    check(api.TVMFFIEnvSetStream(kDLCUDA, call.device.ordinal, call.device.stream().handle, nullptr));
  }
  Packer packer;
  TVMFFIAny arguments[kMaxArguments];
  DLTensor tensors[kMaxArguments];
  for (size_t i = 0; i < call.count; ++i) {
    arguments[i] = packer.pack(call.arguments[i], lendTensors ? &tensors[i] : nullptr);
  }
  TVMFFIAny returned{};
  check(function(nullptr, arguments, call.count, &returned));
  Object held = own(returned);
  unpack(returned, result);
}

void define(Exports& exports) {
  exports.define("openTvmFfi", [](Runtime&, Arguments info) { openRuntime(textOf(info[0])); });

  exports.define("openLibrary", [](Runtime&, Arguments info) { system::openLibrary(textOf(info[0])); });

#ifdef _WIN32
  exports.define("dllExports", [](Runtime& runtime, Arguments info) {
    return arrayOf(runtime.env, system::exportsOf(textOf(info[0])));
  });
#endif

  exports.define("tvmFfiFunction", [](Runtime& runtime, Arguments info) {
    TVMFFISafeCallType function = findFunction(textOf(info[0]), textOf(info[1]));
    bool lendTensors = info[2].ToBoolean();
    return makeCallable(
        runtime, [=](const Call& call, Value& result) { invoke(function, call, result, lendTensors); });
  });
}

}  // namespace nk::tvm_ffi
