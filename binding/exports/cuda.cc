#include "abi/module.h"
#include "addon.h"
#include "core/graph.h"

namespace nk {

namespace {

// Finds a GPU without creating a context, which would take time and memory.
CUdevice physicalDevice(Napi::Value ordinal) {
  CUdevice device;
  check(driver.cuDeviceGet(&device, integerOf(ordinal)), "querying the GPU");
  return device;
}

int attributeOf(CUdevice device, CUdevice_attribute attribute) {
  int value;
  check(driver.cuDeviceGetAttribute(&value, attribute, device), "querying the GPU");
  return value;
}

constexpr std::pair<const char*, CUdevice_attribute> kNumericFacts[] = {
    {"multiprocessors", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {"maxThreadsPerBlock", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {"maxThreadsPerMultiprocessor", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {"sharedMemoryPerBlock", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {"sharedMemoryPerMultiprocessor", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {"l2CacheBytes", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {"memoryClockKHz", CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
    {"memoryBusBits", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
};

// The stream named by a call's first two arguments: the device and the stream's index.
Stream& streamOf(Runtime& runtime, Arguments info) {
  return *deviceOf(runtime, info[0]).streams.at(integerOf(info[1]));
}

void defineDevices(Exports& exports) {
  exports.define("openDriver", [](Runtime& runtime, Arguments) {
    openDriver();
    Napi::Object result = Napi::Object::New(runtime.env);
    result.Set("version", driver.version);
    result.Set("deviceCount", driver.deviceCount);
    return result;
  });

  exports.define("computeCapability", [](Runtime& runtime, Arguments info) {
    CUdevice device = physicalDevice(info[0]);
    return arrayOf(runtime.env,
                   std::vector{attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                               attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)});
  });

  exports.define("deviceFacts", [](Runtime& runtime, Arguments info) {
    CUdevice device = physicalDevice(info[0]);
    char name[256];
    size_t bytes;
    check(driver.cuDeviceGetName(name, sizeof name, device), "querying the GPU");
    check(driver.cuDeviceTotalMem(&bytes, device), "querying the GPU");
    Napi::Object facts = Napi::Object::New(runtime.env);
    facts.Set("name", std::string(name));
    facts.Set("totalMemory", bytes);
    facts.Set("integrated", attributeOf(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0);
    for (auto [key, attribute] : kNumericFacts) facts.Set(key, attributeOf(device, attribute));
    return facts;
  });
}

void defineStreams(Exports& exports) {
  exports.define("createStream", [](Runtime& runtime, Arguments info) {
    Device& device = deviceOf(runtime, info[0]);
    device.streams.push_back(std::make_shared<Stream>(device));
    return device.streams.size() - 1;
  });

  exports.define("setStream", [](Runtime& runtime, Arguments info) {
    Stream& stream = streamOf(runtime, info);
    stream.device.refuseInCapture("Switching streams");
    stream.device.setStream(stream);
  });

  exports.define("streamHandle", [](Runtime& runtime, Arguments info) {
    Stream* stream = &streamOf(runtime, info);
    if (Graph* graph = stream->device.capture.get(); graph && stream == &graph->origin()) {
      stream = &stream->device.stream();
    }
    return Napi::BigInt::New(runtime.env, reinterpret_cast<uint64_t>(stream->handle));
  });

  exports.define("checkIndices", [](Runtime& runtime, Arguments info) {
    runtime.device(integerOf(info[0])).indexFaults.check();
  });

  exports.define("waitForEvent", [](Runtime& runtime, Arguments info) {
    Stream& stream = streamOf(runtime, info);
    stream.device.refuseInCapture("Waiting for an event");
    stream.waitFor(fromHandle<Event>(info[2]));
  });
}

void defineEvents(Exports& exports) {
  exports.define("createEvent", [](Runtime& runtime, Arguments info) {
    deviceOf(runtime, info[0]);
    return makeHandle(runtime, std::make_shared<Event>(info[1].ToBoolean()));
  });

  exports.define("recordEvent", [](Runtime& runtime, Arguments info) {
    Stream& stream = streamOf(runtime, info);
    stream.device.refuseInCapture("Recording an event or synchronising");
    fromHandle<Event>(info[2]).record(stream);
  });

  exports.define("eventDone", [](Runtime&, Arguments info) {
    const Event& event = fromHandle<Event>(info[0]);
    return info[1].ToBoolean() ? event.doneSoon() : event.done();
  });

  exports.define("watchEvent", [](Runtime& runtime, Arguments info) {
    return runtime.watcher.watch(runtime.env, shareFromHandle(info[0], fromHandle<Event>(info[0])), info[1]);
  });

  exports.define("elapsedTime", [](Runtime&, Arguments info) {
    float milliseconds;
    check(driver.cuEventElapsedTime(&milliseconds, fromHandle<Event>(info[0]).handle,
                                    fromHandle<Event>(info[1]).handle),
          "timing two events");
    return milliseconds;
  });
}

void defineGraphs(Exports& exports) {
  exports.define("beginCapture",
                 [](Runtime& runtime, Arguments info) { Graph::begin(deviceOf(runtime, info[0])); });

  exports.define("endCapture", [](Runtime& runtime, Arguments info) {
    return makeHandle(runtime, Graph::end(deviceOf(runtime, info[0])));
  });

  exports.define("abandonCapture", [](Runtime& runtime, Arguments info) {
    try {
      Graph::end(deviceOf(runtime, info[0]));
    } catch (const Failure&) {
      // The caller has the error that broke the capture.
    }
  });

  exports.define("isCapturing", [](Runtime& runtime, Arguments) { return runtime.capturing != nullptr; });

  exports.define("replay", [](Runtime&, Arguments info) { fromHandle<Graph>(info[0]).replay(); });
}

}  // namespace

void defineCuda(Exports& exports) {
  defineDevices(exports);
  defineStreams(exports);
  defineEvents(exports);
  defineGraphs(exports);
}

}  // namespace nk
