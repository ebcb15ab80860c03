#include "addon.h"
#include "graph.h"

namespace nk {

namespace {

// Without opening a context, which takes time and memory.
CUdevice physicalDevice(Napi::Value ordinal) {
  CUdevice device;
  check(driver.cuDeviceGet(&device, integerOf(ordinal)), "querying the GPU");
  return device;
}

// From the arguments (device, stream index).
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

  exports.define("deviceName", [](Runtime&, Arguments info) {
    char name[256];
    check(driver.cuDeviceGetName(name, sizeof name, physicalDevice(info[0])), "querying the GPU");
    return std::string(name);
  });

  exports.define("deviceMemory", [](Runtime&, Arguments info) {
    size_t bytes;
    check(driver.cuDeviceTotalMem(&bytes, physicalDevice(info[0])), "querying the GPU");
    return bytes;
  });

  exports.define("deviceAttribute", [](Runtime&, Arguments info) {
    int value;
    auto attribute = static_cast<CUdevice_attribute>(integerOf(info[1]));
    check(driver.cuDeviceGetAttribute(&value, attribute, physicalDevice(info[0])), "querying the GPU");
    return value;
  });
}

void defineStreams(Exports& exports) {
  exports.define("createStream", [](Runtime& runtime, Arguments info) {
    Device& device = deviceOf(runtime, info[0]);
    device.streams.push_back(std::make_unique<Stream>(device, CU_STREAM_NON_BLOCKING));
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
