#include "device.h"

#include <algorithm>
#include <utility>

#include "graph.h"
#include "os/failure.h"
#include "runtime.h"

namespace nk {

namespace {

constexpr size_t kMiB = 1 << 20;
// The largest size that a JavaScript number holds exactly.
constexpr size_t kMaxBytes = (size_t{1} << 53) - 1;

std::string mebibytes(size_t bytes) { return std::to_string((bytes + kMiB - 1) / kMiB) + " MiB"; }

}  // namespace

Device::Device(Runtime& runtime, int ordinal) : runtime(runtime), ordinal(ordinal), collector_(64 * kMiB) {
  if (!isCuda()) return;
  CUdevice device;
  check(driver.cuDeviceGet(&device, ordinal), "opening the GPU");
  check(driver.cuDeviceTotalMem(&totalBytes_, device), "opening the GPU");
  // Never released: other workers and the loaded kernels use it until the process ends.
  check(driver.cuDevicePrimaryCtxRetain(&context_, device), "creating a context");
  activate();
  current_ = streams.emplace_back(std::make_shared<Stream>(*this)).get();
  collector_ = Collector(std::min(512 * kMiB, totalBytes_ / 32));
}

Device::~Device() {
  if (!isCuda()) return;
  driver.cuCtxSetCurrent(context_);
  capture.reset();
  arena.reset();
  for (auto& stream : streams) {
    driver.cuStreamSynchronize(stream->handle);
    stream->hasEnded = true;
  }
  drain();
  allocator.trim();
}

Stream& Device::captureStream() {
  if (!captureStream_) captureStream_ = std::make_shared<Stream>(*this);
  return *captureStream_;
}

void Device::refuseInCapture(const char* what) const {
  if (!capture) return;
  throw Failure("CAPTURE_FAILED",
                std::string(what) + " cannot be captured in a graph. Do it before or after captureGraph.");
}

void Device::refuseInOtherCapture() const {
  if (!runtime.capturing || runtime.capturing == this) return;
  throw Failure("CAPTURE_FAILED", "Work on " + name() + " cannot be captured in a graph for " +
                                      runtime.capturing->name() +
                                      ", so replays would leave it out. Do it before or after captureGraph.");
}

void Device::checkContext() const {
  if (!isCuda()) return;
  CUresult result = driver.cuStreamQuery(streams[0]->handle);
  if (losesContext(result)) throwDriverError(result, "running a kernel");
}

std::shared_ptr<Storage> Device::allocate(size_t bytes) {
  std::shared_ptr<Storage> storage = arena ? arena->allocate(bytes) : nullptr;
  if (!storage) storage = capture ? capture->allocate(bytes) : allocateFor(current_, bytes);
  storage->requestedBytes = bytes;
  return storage;
}

void Device::allocate(TensorView& view) {
  size_t bytes = view.dtype.bits / 8;
  for (int i = 0; i < view.ndim; ++i) {
    if (view.shape[i] < 0 || (bytes > 0 && static_cast<size_t>(view.shape[i]) > kMaxBytes / bytes)) {
      throw Failure("SHAPE_MISMATCH", "A kernel asked for a tensor of negative or impossible size.");
    }
    bytes *= view.shape[i];
  }
  view.setContiguousStrides();
  view.byteOffset = 0;
  view.storage = allocate(bytes);
}

std::shared_ptr<Storage> Device::allocateFor(Stream* stream, size_t bytes) {
  bytes = Allocator::sizeClass(bytes);
  void* block = allocator.takeCached(bytes, stream);
  if (!block) block = allocateFresh(stream, bytes);
  return std::make_shared<Storage>(*this, block, bytes, stream);
}

void* Device::allocateFresh(Stream* stream, size_t bytes) {
  activate();
  reap();
  auto collect = [&] {
    collector_.collect(runtime, allocator);
    activate();
    return allocator.takeCached(bytes, stream);
  };

  if (collector_.isDue(allocator)) {
    if (void* block = collect()) return block;
  }
  // Cached blocks of sizes that are never requested again would otherwise fill the GPU.
  if (allocator.cachedBytes > std::max(allocator.peakBytes, totalBytes_ / 16)) allocator.trim();
  if (void* block = allocator.takeFresh(bytes, stream)) return block;
  if (void* block = collect()) return block;
  // This is safe in a capture too: the cache holds no block of the graph, and none of the capturing stream.
  allocator.trim();
  if (void* block = allocator.takeFresh(bytes, stream)) return block;

  std::string message = "Cannot allocate " + mebibytes(bytes) + " on " + name() + ": live tensors hold " +
                        mebibytes(allocator.liveBytes);
  size_t free = 0, total = 0;
  if (isCuda() && driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS) {
    message += ", and " + mebibytes(free) + " of " + mebibytes(total) + " are free";
  }
  throw Failure("OUT_OF_MEMORY", message + ". Dispose of tensors, or use smaller ones.");
}

std::shared_ptr<Storage> Device::borrow(void* data, std::function<void()> release) {
  auto storage = std::make_shared<Storage>(*this, data, 0, capture ? &capture->origin() : current_);
  storage->release = std::move(release);
  return storage;
}

std::shared_ptr<Storage> Device::adopt(void* data, size_t bytes, std::function<void()> release) {
  if (collector_.isDue(allocator)) collector_.collect(runtime, allocator);
  allocator.countTaken(bytes);
  return borrow(data, [this, bytes, release = std::move(release)] {
    allocator.liveBytes -= bytes;
    --allocator.liveBlocks;
    release();
  });
}

void Device::retire(Stream* stream, std::function<void()> action) {
  if (!stream || driver.cuStreamQuery(stream->handle) == CUDA_SUCCESS) return action();
  // This runs from destructors, perhaps in the middle of a call on another GPU.
  CUcontext previous = nullptr;
  driver.cuCtxGetCurrent(&previous);
  stream->device.activate();
  Retired& retired = retired_.emplace_back();
  retired.action = std::move(action);
  retired.event.record(*stream);
  driver.cuCtxSetCurrent(previous);
}

void Device::reap() {
  // An action may retire more memory, so take the finished ones out first.
  std::list<Retired> finished;
  for (auto next = retired_.begin(); next != retired_.end();) {
    auto retired = next++;
    if (driver.cuEventQuery(retired->event.handle) == CUDA_SUCCESS) {
      finished.splice(finished.end(), retired_, retired);
    }
  }
  for (auto& retired : finished) retired.action();
}

void Device::drain() {
  // An action may retire more memory.
  while (!retired_.empty()) {
    for (auto& retired : std::exchange(retired_, {})) {
      driver.cuEventSynchronize(retired.event.handle);
      retired.action();
    }
  }
}

}  // namespace nk
