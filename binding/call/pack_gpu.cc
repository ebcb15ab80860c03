// Launches the built-in kernels through the driver. Their device code comes from a pack, whose modules
// JavaScript loads one by one as their kernels are first used.
#include "pack_gpu.h"

#include <bit>
#include <string>
#include <tuple>
#include <unordered_map>

#include "exports.h"

namespace nk {

namespace {

using KernelKey = std::tuple<const char*, Element, int, int>;

struct KernelKeyHash {
  size_t operator()(const KernelKey& key) const {
    const auto& [name, element, first, second] = key;
    return reinterpret_cast<uintptr_t>(name) + (static_cast<size_t>(element) * 8191 + first) * 8191 + second;
  }
};

// The symbol of a kernel's variant, as the macros in cuda/launch/kernel.cuh spell it.
std::string symbolOf(const char* name, const Variant& variant) {
  constexpr const char* kSuffixes[] = {"_f16", "_bf16", "_f32", ""};
  std::string symbol = std::string("nk_") + name + kSuffixes[static_cast<int>(variant.element)];
  for (int size : variant.sizes) {
    if (size) symbol.append("_").append(std::to_string(size));
  }
  return symbol;
}

DeviceTraits traitsOf(const Device& device) {
  Runtime& runtime = device.runtime;
  auto traits =
      runtime.hooks.packTraits.Call({Napi::Number::New(runtime.env, device.ordinal)}).As<Napi::Object>();
  auto field = [&](const char* name) { return static_cast<int>(integerOf(traits.Get(name))); };
  return {{field("sm")},
          field("multiprocessors"),
          field("sharedMemoryPerBlock"),
          field("sharedMemoryPerMultiprocessor"),
          field("l2CacheBytes")};
}

class PackGpu : public Gpu {
 public:
  explicit PackGpu(Device& device) : Gpu(traitsOf(device)), device_(device) {}

  void zero(void* memory, size_t bytes) override {
    check(driver.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), 0, bytes, device_.stream().handle),
          "zeroing memory");
  }

  std::shared_ptr<void> scratch(size_t bytes) override {
    const std::shared_ptr<Storage> storage = device_.allocate(bytes);
    return {storage, storage->data};
  }

  TensorMap tensor_map(const void* data, std::initializer_list<TensorAxis> axes, bool swizzles) override {
    constexpr int kMostAxes = 5;
    cuuint64_t extents[kMostAxes], byteStrides[kMostAxes];
    cuuint32_t box[kMostAxes], steps[kMostAxes];
    int rank = 0;
    for (const TensorAxis& axis : axes) {
      extents[rank] = axis.extent;
      byteStrides[rank] = axis.stride * sizeof(uint16_t);
      box[rank] = axis.box;
      steps[rank++] = 1;
    }
    CUtensorMap map;
    check(
        driver.cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, const_cast<void*>(data),
                                      extents, byteStrides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                      swizzles ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a tensor to TMA");
    return std::bit_cast<TensorMap>(map);
  }

 private:
  void enqueue(const char* name, const Variant& variant, const LaunchShape& shape,
               const void* parameters) override {
    const KernelKey key{name, variant.element, variant.sizes[0], variant.sizes[1]};
    auto found = functions_.find(key);
    if (found == functions_.end())
      found = functions_.emplace(key, load(symbolOf(name, variant), shape)).first;

    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (shape.cooperative) {
      attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
    } else if (traits.architecture.has_dependent_launch()) {
      attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                             .value = {.programmaticStreamSerializationAllowed = 1}};
    }
    if (shape.cluster > 1) {
      attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                             .value = {.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1}}};
    }
    const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(shape.blocks.x),
                                .gridDimY = static_cast<unsigned>(shape.blocks.y),
                                .gridDimZ = 1,
                                .blockDimX = static_cast<unsigned>(shape.threads),
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
                                .hStream = device_.stream().handle,
                                .attrs = attributes,
                                .numAttrs = count};
    void* pointers[] = {const_cast<void*>(parameters)};
    check(driver.cuLaunchKernelEx(&config, found->second, pointers, nullptr), "launching a built-in kernel");
  }

  CUfunction load(const std::string& symbol, const LaunchShape& shape) {
    Napi::Env env = device_.runtime.env;
    Napi::Value module = device_.runtime.hooks.packModule.Call(
        {Napi::Number::New(env, device_.ordinal), Napi::String::New(env, symbol)});
    CUfunction function;
    check(driver.cuModuleGetFunction(&function, module.As<Napi::External<CUmod_st>>().Data(), symbol.c_str()),
          "loading a built-in kernel");
    if (shape.shared_bytes > 0) {
      check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      traits.shared_bytes_per_block),
            "giving a built-in kernel its shared memory");
    }
    return function;
  }

  Device& device_;
  std::unordered_map<KernelKey, CUfunction, KernelKeyHash> functions_;
};

}  // namespace

Gpu* gpuOf(Device& device) {
  if (device.isCuda() && !device.gpu) device.gpu = std::make_unique<PackGpu>(device);
  return device.gpu.get();
}

}  // namespace nk
