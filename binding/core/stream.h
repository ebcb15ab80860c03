#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "driver.h"

namespace nk {

class Device;
class Stream;

// Polls for a few microseconds: cheaper than a turn of the event loop when the work is short.
template <class Condition>
bool spinUntil(Condition condition) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

class Event {
 public:
  // The device's context must be current.
  explicit Event(bool timing = false);
  ~Event();
  Event(const Event&) = delete;

  void record(const Stream& stream);
  bool done() const;
  bool doneSoon() const;

  CUevent handle = nullptr;
};

// A blocking stream in CUDA's sense: it waits for the legacy default stream, which also waits for it. So a
// kernel that ignores the stream it is given still runs in order, and a capture that meets one fails.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // The device's context must be current.
  explicit Stream(Device& device);
  ~Stream();
  Stream(const Stream&) = delete;

  // Later work on this stream starts after the event, or after all work now on the other stream.
  void waitFor(const Event& event);
  void waitFor(Stream& other);
  // Blocks the thread.
  void synchronize();

  Device& device;
  CUstream handle = nullptr;
  // Set once `device` is gone and all work is done. Memory that threads share may keep the stream past that.
  std::atomic<bool> hasEnded = false;

 private:
  Event marker_;
};

}  // namespace nk
