#pragma once

#include <napi.h>

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "stream.h"

namespace nk {

// Wakes the event loop when GPU events complete, so that the loop can sleep through long waits. One thread,
// started on first use, checks all the events and naps in between. JavaScript's own timers are too coarse for
// this, and cuEventSynchronize would take a thread for each wait.
class EventWatcher {
 public:
  // A promise that resolves once the event has completed, the GPU has failed, or the time is up. It keeps the
  // process alive.
  Napi::Value watch(Napi::Env env, std::shared_ptr<Event> event, Napi::Value milliseconds);

 private:
  using Clock = std::chrono::steady_clock;

  struct Wait {
    std::shared_ptr<Event> event;
    CUcontext context;
    Napi::Promise::Deferred deferred;
    Clock::time_point start, deadline;
  };

  void start(Napi::Env env);
  void stop();
  void run();
  void resolveFinished(Napi::Env env);

  std::thread thread_;
  Napi::ThreadSafeFunction wake_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Oldest first. The thread only moves waits from one list to the other.
  std::list<Wait> pending_, finished_;
  bool stopping_ = false;
};

}  // namespace nk
