#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "device.h"

namespace nk {

// A captured graph. It keeps every storage that it touches, so a replay never meets freed or reused memory.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(Device& device) : device_(device), origin_(device.stream()) {}
  ~Graph();

  // From begin until end, the device's current stream is its capture stream.
  static void begin(Device& device);
  static std::shared_ptr<Graph> end(Device& device);
  // Enqueues on the current stream.
  void replay();

  // During capture. Throws if a kernel has done something that CUDA cannot record.
  void checkIntact() const;
  // During capture. Memory freed during it is reused, but only within this graph.
  std::shared_ptr<Storage> allocate(size_t bytes);
  void retain(std::shared_ptr<Storage> storage, bool writes) { storages_[std::move(storage)] |= writes; }
  // The stream that was current before the capture.
  Stream& origin() const { return origin_; }

  // By the library that added it: a function that each replay must be launched through.
  std::unordered_map<const void*, std::function<void(const std::function<void()>& replay)>> aroundReplay;

 private:
  Device& device_;
  Stream& origin_;
  CUgraphExec executable_ = nullptr;
  std::unordered_map<std::shared_ptr<Storage>, bool> storages_;
  std::unordered_map<size_t, std::vector<std::shared_ptr<Storage>>> spare_;
};

}  // namespace nk
