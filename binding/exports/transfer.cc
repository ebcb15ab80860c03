// Copies between the frame's contiguous tensor and host memory. lib/runtime/tensor/transfer.ts picks among
// them.
#include <atomic>
#include <cstring>
#include <future>

#include "addon.h"
#include "call/call.h"
#include "call/tensor_ops.h"
#include "core/bulk_copy.h"
#include "core/parallel.h"
#include "os/system.h"

namespace nk {

namespace {

// Up to this size the driver puts an upload straight into the command queue, and a kernel that writes to
// host memory and raises a flag beats the copy engine: 12 µs against 19 for a 4 KiB round trip on an H100.
constexpr size_t kSmallBytes = 64 << 10;
constexpr size_t kMaxStagedUpload = 4 << 20;
constexpr size_t kMailboxHeader = 16;
// How long one slice of a read holds the event loop. Each further slice costs about 0.2 ms on an H100 host.
constexpr std::chrono::milliseconds kSliceTime{3};

// The host's side of a copy of `count` elements: a typed array, or the address of a CPU tensor. JavaScript
// can detach or resize an array whenever it runs, so the result is valid only until then.
char* hostData(Napi::Value value, size_t count) {
  if (value.IsNumber()) return reinterpret_cast<char*>(integerOf(value));
  void* data = nullptr;
  size_t length = 0;
  napi_get_typedarray_info(value.Env(), value, nullptr, &length, &data, nullptr, nullptr);
  if (!data || length != count) {
    throw Failure("INVALID_ARGUMENT",
                  "The array's buffer was transferred or resized during the copy. Leave it alone until the "
                  "copy has finished.");
  }
  return static_cast<char*>(data);
}

TensorView transferTensor(Runtime& runtime) {
  TensorView tensor = frameTensor(runtime);
  tensor.storage->device.refuseInCapture("A copy between the host and the GPU");
  return tensor;
}

void upload(const TensorView& tensor, const char* host) {
  Device& device = tensor.storage->device;
  device.refuseInOtherCapture();
  size_t bytes = tensor.bytes();
  if (!device.isCuda() || bytes > kMaxStagedUpload) {
    if (device.isCuda()) device.stream().synchronize();
    return bulkWrite(device, tensor.data(), bytes, [&](char* chunk, size_t offset, size_t count) {
      std::memcpy(chunk, host + offset, count);
    });
  }
  std::shared_ptr<Staging::Buffer> buffer;
  if (bytes > kSmallBytes) {
    buffer = device.staging.take(bytes);
    forEachChunk(bytes, [&](size_t offset, size_t count) {
      system::copyPastCaches(buffer->data + offset, host + offset, count);
    });
    host = buffer->data;
  }
  check(driver.cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(tensor.data()), host, bytes,
                                 device.stream().handle),
        "copying to the GPU");
  if (buffer) buffer->holdFor(device.stream());
}

// A read from the GPU into a pinned staging buffer, which may still be in flight.
struct StagedRead {
  explicit StagedRead(const TensorView& tensor)
      : device(tensor.storage->device), bytes(tensor.bytes()), count(tensor.numel()) {
    bool small = bytes <= kSmallBytes;
    buffer = device.staging.take(bytes + (small ? kMailboxHeader : 0));
    data = buffer->data;
    if (small) {
      flag = reinterpret_cast<uint32_t*>(data);
      *flag = 0;
      data += kMailboxHeader;
      device.blameFaults([&] { publish(tensor, data, flag); });
    } else {
      check(driver.cuMemcpyDtoHAsync(data, reinterpret_cast<CUdeviceptr>(tensor.data()), bytes,
                                     device.stream().handle),
            "copying from the GPU");
    }
  }

  bool flaggedSoon() const {
    return flag && spinUntil([&] { return std::atomic_ref(*flag).load(std::memory_order_acquire) != 0; });
  }

  Device& device;
  std::shared_ptr<Staging::Buffer> buffer;
  uint32_t* flag = nullptr;
  char* data;
  size_t bytes, count;
};

// A large read into an array that JavaScript can reach. JavaScript could detach the array while a background
// thread wrote to it, so the event loop's own thread does the copy, one slice on each turn.
class SlicedRead {
 public:
  SlicedRead(TensorView tensor, Napi::Object array)
      : tensor_(std::move(tensor)), array_(Napi::Persistent(array)) {
    if (tensor_.storage->device.isCuda()) return;
    complete_ = std::make_shared<Storage::HostCopy>([this] { copy(Deadline::max()); });
    tensor_.storage->addHostCopy(complete_);
  }

  // Says whether the read is complete.
  bool advance() {
    copy(std::chrono::steady_clock::now() + kSliceTime);
    if (error_) std::rethrow_exception(error_);
    return remaining() == 0;
  }

 private:
  size_t remaining() const { return tensor_.bytes() - copied_; }

  // Keeps any error for `advance`, since this may run inside an unrelated call that writes the tensor.
  void copy(Deadline deadline) {
    if (remaining() == 0 || error_) return;
    try {
      char* host = hostData(array_.Value(), tensor_.numel());
      copied_ +=
          bulkRead(tensor_.storage->device, tensor_.data() + copied_, remaining(), host + copied_, deadline);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  TensorView tensor_;
  Napi::ObjectReference array_;
  std::shared_ptr<Storage::HostCopy> complete_;
  size_t copied_ = 0;
  std::exception_ptr error_;
};

// Runs `work` on the thread pool, keeping the tensor and a JavaScript value alive meanwhile.
class Background : public Napi::AsyncWorker {
 public:
  static Napi::Value start(const TensorView& tensor, Napi::Value kept, std::function<void()> work) {
    auto* worker = new Background(tensor.storage->device.runtime, tensor.storage, kept, std::move(work));
    if (!tensor.storage->device.isCuda()) tensor.storage->addHostCopy(worker->complete_);
    worker->Queue();
    return worker->deferred_.Promise();
  }

 private:
  Background(Runtime& runtime, std::shared_ptr<Storage> storage, Napi::Value kept, std::function<void()> work)
      : AsyncWorker(runtime.env),
        held_{runtime.shared_from_this(), std::move(storage)},
        deferred_(runtime.env),
        task_(std::move(work)),
        result_(task_.get_future()) {
    if (kept.IsObject()) kept_ = Napi::Persistent(kept.As<Napi::Object>());
  }

  void Execute() override { task_(); }

  void OnOK() override {
    try {
      result_.get();
      deferred_.Resolve(Env().Undefined());
    } catch (...) {
      deferred_.Reject(currentError(*held_.runtime).Value());
    }
  }

  Held held_;
  Napi::ObjectReference kept_;
  Napi::Promise::Deferred deferred_;
  std::packaged_task<void()> task_;
  std::shared_future<void> result_;
  std::shared_ptr<Storage::HostCopy> complete_ =
      std::make_shared<Storage::HostCopy>([this] { result_.wait(); });
};

}  // namespace

void defineTransfers(Exports& exports) {
  exports.define("upload", [](Runtime& runtime, Arguments info) {
    TensorView tensor = transferTensor(runtime);
    upload(tensor, hostData(info[0], tensor.numel()));
  });

  exports.define("readBlocking", [](Runtime& runtime, Arguments info) {
    TensorView tensor = transferTensor(runtime);
    Device& device = tensor.storage->device;
    if (device.isCuda()) device.stream().synchronize();
    device.indexFaults.check();
    bulkRead(device, tensor.data(), tensor.bytes(), hostData(info[0], tensor.numel()));
  });

  exports.define("startStagedRead", [](Runtime& runtime, Arguments info) {
    TensorView tensor = transferTensor(runtime);
    Stream& stream = tensor.storage->device.stream();
    StagedRead read(tensor);
    // The callback allocates the target array now, while the GPU copies.
    char* host;
    try {
      host = hostData(info[0].As<Napi::Function>().Call({}), read.count);
    } catch (...) {
      read.buffer->holdFor(stream);
      throw;
    }
    forEachChunk(read.bytes,
                 [&](size_t offset, size_t count) { system::prepareForWriting(host + offset, count); });
    if (read.flaggedSoon()) {
      read.device.indexFaults.check();
      std::memcpy(host, read.data, read.bytes);
      return Napi::Value();
    }
    // From here on the read waits for an event, because the flag cannot report a fault.
    read.buffer->holdFor(stream);
    return makeHandle(runtime, std::make_shared<StagedRead>(read));
  });

  exports.define("finishStagedRead", [](Runtime&, Arguments info) {
    auto& read = fromHandle<StagedRead>(info[0]);
    if (!(info[2].ToBoolean() ? read.buffer->idle.doneSoon() : read.buffer->idle.done())) return false;
    read.device.indexFaults.check();
    char* host = hostData(info[1], read.count);
    forEachChunk(read.bytes,
                 [&](size_t offset, size_t count) { std::memcpy(host + offset, read.data + offset, count); });
    return true;
  });

  exports.define("watchStagedRead", [](Runtime& runtime, Arguments info) {
    Event& arrival = fromHandle<StagedRead>(info[0]).buffer->idle;
    return runtime.watcher.watch(runtime.env, shareFromHandle(info[0], arrival), info[1]);
  });

  exports.define("startSlicedRead", [](Runtime& runtime, Arguments info) {
    return makeHandle(
        runtime, std::make_shared<SlicedRead>(unorderedFrameTensor(runtime), info[0].As<Napi::Object>()));
  });

  exports.define("advanceSlicedRead",
                 [](Runtime&, Arguments info) { return fromHandle<SlicedRead>(info[0]).advance(); });

  exports.define("readInBackground", [](Runtime& runtime, Arguments info) {
    TensorView tensor = unorderedFrameTensor(runtime);
    return Background::start(
        tensor, info[0],
        [&device = tensor.storage->device, source = tensor.data(), bytes = tensor.bytes(),
         host = hostData(info[0], tensor.numel())] { bulkRead(device, source, bytes, host); });
  });

  exports.define("loadFile", [](Runtime& runtime, Arguments info) {
    TensorView tensor = unorderedFrameTensor(runtime);
    Producer read = [descriptor = integerOf(info[0]), position = integerOf(info[1])](
                        char* chunk, size_t offset, size_t count) {
      system::readFile(descriptor, position + offset, chunk, count);
    };
    return Background::start(tensor, info[0],
                             [&device = tensor.storage->device, target = tensor.data(),
                              bytes = tensor.bytes(), read] { bulkWrite(device, target, bytes, read); });
  });
}

}  // namespace nk
