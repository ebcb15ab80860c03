// Copies between the frame's contiguous tensor and host memory. lib/tensor/transfer.ts picks among them.
#include <cstring>

#include "addon.h"
#include "bulk_copy.h"
#include "call.h"
#include "parallel.h"
#include "system.h"
#include "tensor_ops.h"

namespace nk {

namespace {

// Up to this size the driver puts an upload straight into the command queue, and a kernel that writes to
// host memory and raises a flag beats the copy engine: 12 µs against 19 for a 4 KiB round trip on an H100.
constexpr size_t kSmallBytes = 64 << 10;
constexpr size_t kMaxStagedUpload = 4 << 20;
constexpr size_t kMailboxHeader = 16;

// Host memory comes as a typed array, or as the address of a CPU tensor.
char* hostData(Napi::Value value) {
  void* data = nullptr;
  if (value.IsBigInt()) {
    bool lossless;
    return reinterpret_cast<char*>(value.As<Napi::BigInt>().Uint64Value(&lossless));
  }
  napi_get_typedarray_info(value.Env(), value, nullptr, nullptr, &data, nullptr, nullptr);
  if (!data) throw Failure("INVALID_ARGUMENT", "The array's buffer has been detached.");
  return static_cast<char*>(data);
}

TensorView transferTensor(Runtime& runtime) {
  TensorView tensor = frameTensor(runtime);
  tensor.storage->device.refuseInCapture("A copy between the host and the GPU");
  return tensor;
}

void upload(const TensorView& tensor, const char* host) {
  Device& device = tensor.storage->device;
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

// A read that is on its way to a staging buffer.
struct StagedRead {
  explicit StagedRead(const TensorView& tensor) : bytes(tensor.bytes()) {
    Device& device = tensor.storage->device;
    bool small = bytes <= kSmallBytes;
    buffer = device.staging.take(bytes + (small ? kMailboxHeader : 0));
    data = buffer->data;
    if (small) {
      flag = reinterpret_cast<uint32_t*>(data);
      *flag = 0;
      data += kMailboxHeader;
      device.blameFaults([&] { publish(tensor, flag); });
    } else {
      check(driver.cuMemcpyDtoHAsync(data, reinterpret_cast<CUdeviceptr>(tensor.data()), bytes,
                                     device.stream().handle),
            "copying from the GPU");
    }
  }

  bool flaggedSoon() const {
    return flag && spinUntil([&] { return __atomic_load_n(flag, __ATOMIC_ACQUIRE) != 0; });
  }

  std::shared_ptr<Staging::Buffer> buffer;
  uint32_t* flag = nullptr;
  char* data;
  size_t bytes;
};

// Runs `work` on the thread pool, keeping the tensor and a JavaScript value alive meanwhile.
class Background : public Napi::AsyncWorker {
 public:
  static Napi::Value start(const TensorView& tensor, Napi::Value kept, std::function<void()> work) {
    auto* worker = new Background(tensor.storage->device.runtime, tensor.storage, kept, std::move(work));
    if (!tensor.storage->device.isCuda()) tensor.storage->addHostCopy(worker->result_);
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
};

}  // namespace

void defineTransfers(Exports& exports) {
  exports.define(
      "upload", [](Runtime& runtime, Arguments info) { upload(transferTensor(runtime), hostData(info[0])); });

  exports.define("readBlocking", [](Runtime& runtime, Arguments info) {
    TensorView tensor = transferTensor(runtime);
    Device& device = tensor.storage->device;
    if (device.isCuda()) device.stream().synchronize();
    bulkRead(device, tensor.data(), tensor.bytes(), hostData(info[0]));
  });

  exports.define("startStagedRead", [](Runtime& runtime, Arguments info) {
    TensorView tensor = transferTensor(runtime);
    Stream& stream = tensor.storage->device.stream();
    StagedRead read(tensor);
    // The array is made while the GPU works.
    char* host;
    try {
      host = hostData(info[0].As<Napi::Function>().Call({}));
    } catch (...) {
      read.buffer->holdFor(stream);
      throw;
    }
    forEachChunk(read.bytes,
                 [&](size_t offset, size_t count) { system::prepareForWriting(host + offset, count); });
    if (read.flaggedSoon()) {
      std::memcpy(host, read.data, read.bytes);
      return Napi::Value();
    }
    // From here on the event is what tells: unlike the flag, it also reports a fault.
    read.buffer->holdFor(stream);
    return makeHandle(runtime, std::make_shared<StagedRead>(read));
  });

  exports.define("finishStagedRead", [](Runtime&, Arguments info) {
    auto& read = fromHandle<StagedRead>(info[0]);
    if (!(info[2].ToBoolean() ? read.buffer->idle.doneSoon() : read.buffer->idle.done())) return false;
    char* host = hostData(info[1]);
    forEachChunk(read.bytes,
                 [&](size_t offset, size_t count) { std::memcpy(host + offset, read.data + offset, count); });
    return true;
  });

  exports.define("readInBackground", [](Runtime& runtime, Arguments info) {
    TensorView tensor = frameTensor(runtime);
    return Background::start(
        tensor, info[0],
        [&device = tensor.storage->device, source = tensor.data(), bytes = tensor.bytes(),
         host = hostData(info[0])] { bulkRead(device, source, bytes, host); });
  });

  exports.define("loadFile", [](Runtime& runtime, Arguments info) {
    TensorView tensor = frameTensor(runtime);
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
