#include <utility>

#include "addon.h"
#include "call/call.h"
#include "os/system.h"

namespace nk {

void defineMemory(Exports& exports) {
  exports.define("track",
                 [](Runtime& runtime, Arguments info) { return runtime.track(info[0].As<Napi::Object>()); });

  exports.define("allocate", [](Runtime& runtime, Arguments info) {
    auto storage = runtime.device(static_cast<int>(integerOf(info[1]))).allocate(integerOf(info[2]));
    runtime.slot(integerOf(info[0])) = std::move(storage);
  });

  exports.define("adopt", [](Runtime& runtime, Arguments info) {
    auto& storage = runtime.slot(integerOf(info[0])) = std::move(runtime.incoming);
    return reinterpret_cast<uintptr_t>(storage->data);
  });

  exports.define("release",
                 [](Runtime& runtime, Arguments info) { runtime.slot(integerOf(info[0])).reset(); });

  exports.define("address", [](Runtime& runtime, Arguments info) {
    return reinterpret_cast<uintptr_t>(runtime.slot(integerOf(info[0]))->data);
  });

  exports.define("claim", [](Runtime& runtime, Arguments) { frameTensor(runtime); });

  exports.define("beginArena", [](Runtime& runtime, Arguments) {
    const TensorView memory = frameTensor(runtime);
    memory.storage->device.arena = std::make_shared<Arena>(memory);
  });

  exports.define("endArena", [](Runtime& runtime, Arguments info) {
    return std::exchange(deviceOf(runtime, info[0]).arena, nullptr)->peakBytes();
  });

  exports.define("sweep", [](Runtime& runtime, Arguments) { runtime.sweep(); });

  exports.define("reap", [](Runtime& runtime, Arguments) { runtime.reap(); });

  exports.define("emptyCache", [](Runtime& runtime, Arguments info) {
    runtime.collectGarbage();
    Device& device = deviceOf(runtime, info[0]);
    device.refuseInCapture("Emptying the cache");
    device.allocator.trim();
  });

  exports.define("trimHeap", [](Runtime&, Arguments) { system::trimHeap(); });

  exports.define("memoryStats", [](Runtime& runtime, Arguments info) {
    runtime.sweep();
    const Allocator& allocator = deviceOf(runtime, info[0]).allocator;
    Napi::Object stats = Napi::Object::New(runtime.env);
    stats.Set("liveBytes", allocator.liveBytes);
    stats.Set("liveBlocks", allocator.liveBlocks);
    stats.Set("peakBytes", allocator.peakBytes);
    stats.Set("cachedBytes", allocator.cachedBytes);
    return stats;
  });

  exports.define("freeMemory", [](Runtime& runtime, Arguments info) {
    deviceOf(runtime, info[0]);
    size_t free = 0, total = 0;
    check(driver.cuMemGetInfo(&free, &total), "measuring free memory");
    return free;
  });
}

}  // namespace nk
