#include "graph.h"

namespace nk {

Graph::~Graph() {
  if (executable_) driver.cuGraphExecDestroy(executable_);
}

void Graph::begin(Device& device) {
  device.refuseInCapture("Another capture");
  Stream& stream = device.captureStream();
  // Relaxed, so that the allocator and other threads may go on calling the driver.
  check(driver.cuStreamBeginCapture(stream.handle, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a capture");
  device.capture = std::make_shared<Graph>(device);
  device.setStream(stream);
}

std::shared_ptr<Graph> Graph::end(Device& device) {
  std::shared_ptr<Graph> graph = std::move(device.capture);
  device.setStream(graph->origin_);
  CUgraph captured = nullptr;
  check(driver.cuStreamEndCapture(device.captureStream().handle, &captured), "capturing a graph");
  CUresult result = driver.cuGraphInstantiateWithFlags(&graph->executable_, captured, 0);
  driver.cuGraphDestroy(captured);
  check(result, "instantiating a graph");
  return graph;
}

void Graph::replay() {
  device_.activate();
  device_.refuseInCapture("Replaying a graph");
  for (auto& [storage, writes] : storages_) storage->use(&device_.stream(), writes);
  check(driver.cuGraphLaunch(executable_, device_.stream().handle), "replaying a graph");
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
