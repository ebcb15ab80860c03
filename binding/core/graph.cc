#include "graph.h"

#include "os/failure.h"
#include "runtime.h"

namespace nk {

namespace {

// Relaxed, so that the allocator and other threads may go on calling the driver.
void beginCapture(CUstream stream) {
  check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a capture");
}

// A launch on the legacy default stream invalidates a capture, but one on the per-thread default stream would
// just run. So that stream is captured too, into a graph of its own. This ends that capture, and says whether
// it caught anything.
bool usedPerThreadStream() {
  CUgraph strays = nullptr;
  if (driver.cuStreamEndCapture(CU_STREAM_PER_THREAD, &strays) != CUDA_SUCCESS) return true;
  size_t count = 0;
  driver.cuGraphGetNodes(strays, nullptr, &count);
  driver.cuGraphDestroy(strays);
  return count > 0;
}

Failure leftItsStream() {
  return Failure(
      "CAPTURE_FAILED",
      "A kernel used CUDA's default stream instead of the one it was given, or waited for the GPU, "
      "so a graph cannot record it. Call that kernel outside captureGraph.");
}

}  // namespace

Graph::~Graph() {
  if (executable_) driver.cuGraphExecDestroy(executable_);
}

void Graph::begin(Device& device) {
  device.refuseInCapture("Another capture");
  device.refuseInOtherCapture();
  Stream& stream = device.captureStream();
  beginCapture(CU_STREAM_PER_THREAD);
  try {
    beginCapture(stream.handle);
  } catch (const Failure&) {
    usedPerThreadStream();
    throw;
  }
  device.capture = std::make_shared<Graph>(device);
  device.runtime.capturing = &device;
  device.setStream(stream);
}

void Graph::checkIntact() const {
  CUstreamCaptureStatus status;
  check(driver.cuStreamIsCapturing(device_.stream().handle, &status), "capturing a graph");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw leftItsStream();
}

std::shared_ptr<Graph> Graph::end(Device& device) {
  std::shared_ptr<Graph> graph = std::move(device.capture);
  device.runtime.capturing = nullptr;
  device.setStream(graph->origin_);
  bool strayed = usedPerThreadStream();
  CUgraph captured = nullptr;
  CUresult result = driver.cuStreamEndCapture(device.captureStream().handle, &captured);
  if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) throw leftItsStream();
  check(result, "capturing a graph");
  result = driver.cuGraphInstantiateWithFlags(&graph->executable_, captured, 0);
  driver.cuGraphDestroy(captured);
  check(result, "instantiating a graph");
  if (strayed) throw leftItsStream();
  return graph;
}

void Graph::replay() {
  device_.activate();
  device_.refuseInCapture("Replaying a graph");
  device_.refuseInOtherCapture();
  device_.mailboxes.noteWork();
  for (auto& [storage, writes] : storages_) storage->use(&device_.stream(), writes);
  std::function<void()> launch = [this] {
    check(driver.cuGraphLaunch(executable_, device_.stream().handle), "replaying a graph");
  };
  for (const auto& entry : aroundReplay) launch = [&around = entry.second, launch] { around(launch); };
  launch();
}

std::shared_ptr<Storage> Graph::allocate(size_t bytes) {
  bytes = Allocator::sizeClass(bytes);
  std::shared_ptr<Storage> backing;
  if (auto& spare = spare_[bytes]; !spare.empty()) {
    backing = std::move(spare.back());
    spare.pop_back();
  } else {
    backing = device_.allocateFor(&origin_, bytes);
    retain(backing, true);
  }
  auto loan = std::make_shared<Storage>(device_, backing->data, bytes, nullptr);
  loan->parent = backing;
  loan->release = [weak = weak_from_this(), backing] {
    if (auto graph = weak.lock()) graph->spare_[backing->bytes].push_back(backing);
  };
  return loan;
}

}  // namespace nk
