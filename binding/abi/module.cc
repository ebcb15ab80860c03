#include "module.h"

#include <bit>
#include <map>
#include <mutex>

#include "call/call.h"
#include "os/system.h"

namespace nk {

namespace {

using namespace launch_frame;

CUmodule loadImage(const void* image) {
  char log[8192] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
  CUmodule module;
  CUresult result = driver.cuModuleLoadDataEx(&module, image, 2, options, values);
  try {
    check(result, "loading a module");
  } catch (const Failure& failure) {
    if (losesContext(result) || result == CUDA_ERROR_OUT_OF_MEMORY) throw;
    throw Failure("LOAD_FAILED", failure.what() + (*log ? "\n" + std::string(log) : ""));
  }
  return module;
}

// Queued launches and graphs point into a module, so none is unloaded, and no image is loaded twice.
CUmodule moduleFor(const Device& device, const std::string& digest, const void* image) {
  static std::mutex mutex;
  static auto& modules = *new std::map<std::pair<int, std::string>, CUmodule>;
  std::lock_guard lock(mutex);
  CUmodule& module = modules[{device.ordinal, digest}];
  if (!module) module = loadImage(image);
  return module;
}

std::vector<std::string> symbolsOf(CUmodule module) {
  unsigned count = 0;
  check(driver.cuModuleGetFunctionCount(&count, module), "listing a module");
  std::vector<CUfunction> functions(count);
  if (count) check(driver.cuModuleEnumerateFunctions(functions.data(), count, module), "listing a module");
  std::vector<std::string> symbols;
  for (CUfunction function : functions) {
    const char* name;
    check(driver.cuFuncGetName(&name, function), "listing a module");
    symbols.push_back(name);
  }
  return symbols;
}

std::vector<size_t> parameterSizes(CUfunction function) {
  std::vector<size_t> sizes;
  for (;;) {
    size_t offset, size;
    CUresult result = driver.cuFuncGetParamInfo(function, sizes.size(), &offset, &size);
    if (result == CUDA_ERROR_INVALID_VALUE) return sizes;  // past the last one
    check(result, "reading a function's parameters");
    sizes.push_back(size);
  }
}

int attributeOf(CUfunction function, CUfunction_attribute attribute) {
  int value;
  check(driver.cuFuncGetAttribute(&value, attribute, function), "querying a function");
  return value;
}

// Opts in to all of the device's shared memory and to its largest clusters. Returns the former's size.
int liftLimits(CUfunction function, const Device& device) {
  CUdevice physical;
  check(driver.cuDeviceGet(&physical, device.ordinal), "querying the GPU");
  auto property = [&](CUdevice_attribute attribute) {
    int value;
    check(driver.cuDeviceGetAttribute(&value, attribute, physical), "querying the GPU");
    return value;
  };
  auto set = [&](CUfunction_attribute attribute, int value) {
    check(driver.cuFuncSetAttribute(function, attribute, value), "configuring a function");
  };
  int bytes = property(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
              attributeOf(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  if (property(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH))
    set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return bytes;
}

class Launcher {
 public:
  Launcher(CUfunction function, const std::string& symbol, std::vector<size_t> sizes)
      : function_(function),
        doing_("launching " + symbol),
        sizes_(std::move(sizes)),
        pointers_(sizes_.size()) {
    for (size_t size : sizes_) slots_.emplace_back((size + 7) / 8);
  }

  void operator()(const Call& call, Value&) {
    for (size_t i = 0; i < sizes_.size(); ++i) pointers_[i] = store(call.arguments[kArguments + i], i);
    auto setting = [&](int index) { return static_cast<unsigned>(call.arguments[index].integer); };
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config{setting(kGrid),
                          setting(kGrid + 1),
                          setting(kGrid + 2),
                          setting(kBlock),
                          setting(kBlock + 1),
                          setting(kBlock + 2),
                          setting(kSharedMemory),
                          call.device.stream().handle,
                          attributes,
                          0};
    if (setting(kCluster)) {
      CUlaunchAttribute& cluster = attributes[config.numAttrs++] = {};
      cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      cluster.value.clusterDim = {setting(kCluster), setting(kCluster + 1), setting(kCluster + 2)};
    }
    if (setting(kCooperative)) {
      CUlaunchAttribute& cooperative = attributes[config.numAttrs++] = {};
      cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      cooperative.value.cooperative = 1;
    }
    check(driver.cuLaunchKernelEx(&config, function_, pointers_.data(), nullptr), doing_.c_str());
  }

 private:
  // The driver reads a parameter's size from the slot's start: on these hosts, an integer's low bytes.
  void* store(const Value& value, size_t index) {
    std::vector<int64_t>& slot = slots_[index];
    if (value.kind == Value::kTensor) {
      slot[0] = reinterpret_cast<int64_t>(value.tensor.data());
    } else if (value.kind == Value::kList) {
      for (size_t i = 0; i < slot.size(); ++i) slot[i] = value.list.at(i).integer;
    } else if (value.kind != Value::kFloat) {
      slot[0] = value.integer;
    } else if (sizes_[index] == sizeof(float)) {
      slot[0] = std::bit_cast<uint32_t>(static_cast<float>(value.real));
    } else {
      slot[0] = std::bit_cast<int64_t>(value.real);
    }
    return slot.data();
  }

  CUfunction function_;
  std::string doing_;
  std::vector<size_t> sizes_;
  std::vector<std::vector<int64_t>> slots_;
  std::vector<void*> pointers_;
};

Napi::Object openFunction(Runtime& runtime, Device& device, CUmodule module, const std::string& symbol) {
  CUfunction function;
  check(driver.cuModuleGetFunction(&function, module, symbol.c_str()), "finding a function");
  std::vector<size_t> sizes = parameterSizes(function);
  Napi::Object result = Napi::Object::New(runtime.env);
  result.Set("parameterSizes", arrayOf(runtime.env, sizes));
  result.Set("maxThreads", attributeOf(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  result.Set("registers", attributeOf(function, CU_FUNC_ATTRIBUTE_NUM_REGS));
  result.Set("maxSharedMemory", liftLimits(function, device));
  result.Set("launch", makeCallable(runtime, Launcher(function, symbol, sizes)));
  result.Set("blocksPerMultiprocessor", makeFunction(runtime, [function, &device](Runtime&, Arguments info) {
               device.activate();
               int blocks;
               check(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, integerOf(info[0]),
                                                                        integerOf(info[1])),
                     "computing occupancy");
               return blocks;
             }));
  return result;
}

}  // namespace

void defineModules(Exports& exports) {
  exports.define("loadModule", [](Runtime& runtime, Arguments info) {
    Device& device = deviceOf(runtime, info[0]);
    CUmodule module = moduleFor(device, textOf(info[1]), info[2].As<Napi::Uint8Array>().Data());
    Napi::Object result = Napi::Object::New(runtime.env);
    result.Set("symbols", arrayOf(runtime.env, symbolsOf(module)));
    result.Set("open", makeFunction(runtime, [module, &device](Runtime& runtime, Arguments info) {
                 device.activate();
                 return openFunction(runtime, device, module, textOf(info[0]));
               }));
    return result;
  });

  exports.define("loadPackModule", [](Runtime& runtime, Arguments info) {
    const void* image = info[2].As<Napi::Uint8Array>().Data();
    return Napi::External<CUmod_st>::New(runtime.env,
                                         moduleFor(deviceOf(runtime, info[0]), textOf(info[1]), image));
  });

  exports.define("demangle", [](Runtime&, Arguments info) { return system::demangle(textOf(info[0])); });
}

}  // namespace nk
