#include "event_watcher.h"

#include <algorithm>

namespace nk {

using namespace std::chrono_literals;

// The thread sleeps for the newest wait's age divided by this. That bounds both how late a completion is
// noticed and how often the thread wakes.
constexpr int kNapsPerAge = 24;
constexpr std::chrono::nanoseconds kShortestNap = 40us, kLongestNap = 1ms;

Napi::Value EventWatcher::watch(Napi::Env env, std::shared_ptr<Event> event, Napi::Value milliseconds) {
  if (!thread_.joinable()) start(env);
  std::chrono::duration<double, std::milli> limit(milliseconds.As<Napi::Number>().DoubleValue());
  Clock::time_point now = Clock::now();
  Wait wait{std::move(event), nullptr, Napi::Promise::Deferred(env), now,
            now + std::chrono::duration_cast<Clock::duration>(limit)};
  driver.cuCtxGetCurrent(&wait.context);
  Napi::Promise promise = wait.deferred.Promise();
  wake_.Ref(env);
  {
    std::lock_guard lock(mutex_);
    pending_.push_back(std::move(wait));
  }
  changed_.notify_one();
  return promise;
}

void EventWatcher::start(Napi::Env env) {
  wake_ = Napi::ThreadSafeFunction::New(env, Napi::Function(), "node-kernels:wait", 0, 1);
  // Cleanup hooks run newest first, so the thread ends before Node frees the function that it calls.
  env.AddCleanupHook([this] { stop(); });
  thread_ = std::thread(&EventWatcher::run, this);
}

void EventWatcher::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  pending_.clear();
  finished_.clear();
}

void EventWatcher::run() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    size_t before = finished_.size();
    Clock::time_point now = Clock::now(), deadline = Clock::time_point::max();
    for (auto next = pending_.begin(); next != pending_.end();) {
      auto wait = next++;
      driver.cuCtxSetCurrent(wait->context);
      if (now >= wait->deadline || driver.cuEventQuery(wait->event->handle) != CUDA_ERROR_NOT_READY) {
        finished_.splice(finished_.end(), pending_, wait);
      } else {
        deadline = std::min(deadline, wait->deadline);
      }
    }
    if (finished_.size() > before) {
      wake_.NonBlockingCall([this](Napi::Env env, Napi::Function) { resolveFinished(env); });
    }
    if (pending_.empty()) {
      changed_.wait(lock);
    } else {
      std::chrono::nanoseconds age = now - pending_.back().start;
      auto nap = std::clamp(age / kNapsPerAge, kShortestNap, kLongestNap);
      changed_.wait_until(lock, std::min(deadline, Clock::now() + nap));
    }
  }
}

void EventWatcher::resolveFinished(Napi::Env env) {
  std::list<Wait> finished;
  {
    std::lock_guard lock(mutex_);
    finished.swap(finished_);
    if (pending_.empty() && !stopping_) wake_.Unref(env);
  }
  try {
    for (Wait& wait : finished) wait.deferred.Resolve(env.Undefined());
  } catch (const Napi::Error&) {
    // The worker is being terminated, so nothing awaits these any more.
  }
}

}  // namespace nk
