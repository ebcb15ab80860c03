// A language model on the CPU starts a job every few microseconds, so handing one over takes no lock and no
// system call: each helper thread polls a mailbox of its own, and the caller puts the job there.
//
// Other processes may want the same cores. An idle helper therefore yields as it polls, so that it loses its
// core between jobs rather than within one, and the caller takes back an offer that nobody has accepted. On a
// busy machine a job then runs at the speed of one thread, instead of waiting for a helper's next time slice.
#include "threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "primitives/arithmetic.h"

namespace nk::cpu {

namespace {

/// Longer than the gaps between the ops of a model's step. Waking a thread takes tens of microseconds.
constexpr std::chrono::microseconds kPollTime{200};

/// One thread waits here for a condition that another makes true.
class Waiter {
 public:
  /// Polls for a while, calling `pause` in between, and then sleeps. It may return before the condition
  /// holds.
  template <class Condition, class Pause>
  void wait(Condition condition, Pause pause) {
    if (condition()) return;
    for (const auto end = std::chrono::steady_clock::now() + kPollTime;
         std::chrono::steady_clock::now() < end;) {
      pause();
      if (condition()) return;
    }
    std::unique_lock lock(mutex_);
    sleepers_++;
    if (!condition()) woken_.wait(lock);
    sleepers_--;
  }

  void wake() {
    if (sleepers_ == 0) return;
    // The sleeper holds the mutex from its last look at the condition until it waits.
    mutex_.lock();
    mutex_.unlock();
    woken_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

struct Job {
  void run() {
    try {
      work();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  const std::function<void()>& work;
  std::atomic<bool> failed = false;
  std::exception_ptr error{};
};

/// Its thread starts with the first offer, and lasts until the process ends.
class alignas(128) Helper {
 public:
  /// Fails if another caller has the helper. Otherwise `finish` must follow.
  bool offer(Job& job) {
    if (State free = kFree; !state_.compare_exchange_strong(free, kReserved)) return false;
    if (!has_thread_ && !start()) return false;
    job_ = &job;
    state_ = kOffered;
    helper_.wake();
    return true;
  }

  /// Takes the offer back, or waits until the helper has left the job.
  void finish() {
    if (State offered = kOffered; state_.compare_exchange_strong(offered, kFree)) return;
    while (state_ != kDone) caller_.wait([&] { return state_ == kDone; }, [] {});
    state_.store(kFree, std::memory_order_release);
  }

 private:
  enum State { kFree, kReserved, kOffered, kRunning, kDone };

  /// If the system has no more threads to give, the helper stays reserved, and jobs do without it.
  bool start() try {
    std::thread(&Helper::help, this).detach();
    return has_thread_ = true;
  } catch (const std::system_error&) {
    return false;
  }

  void help() {
    for (;;) {
      helper_.wait([&] { return state_ == kOffered; }, std::this_thread::yield);
      if (State offered = kOffered; !state_.compare_exchange_strong(offered, kRunning)) continue;
      job_->run();
      state_ = kDone;
      caller_.wake();
    }
  }

  std::atomic<State> state_ = kFree;
  Job* job_ = nullptr;
  bool has_thread_ = false;
  Waiter helper_, caller_;
};

}  // namespace

int thread_count() {
  static const int count = usable_cores();
  return count;
}

void run_on_threads(int threads, const std::function<void()>& work) {
  if (threads <= 1) return work();
  static std::vector<Helper>& pool = *new std::vector<Helper>(thread_count() - 1);
  Job job{work};
  std::vector<Helper*> invited;
  invited.reserve(threads - 1);
  for (Helper& helper : pool) {
    if (std::ssize(invited) == threads - 1) break;
    if (helper.offer(job)) invited.push_back(&helper);
  }
  job.run();
  for (Helper* helper : invited) helper->finish();
  if (job.error) std::rethrow_exception(job.error);
}

void parallel_for(int64_t count, int64_t grain, const RangeWork& work) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain) return count > 0 ? work(0, count) : void();
  std::atomic<int64_t> next = 0;
  run_on_threads(std::min<int64_t>(thread_count(), ceil_div(count, grain)), [&] {
    for (int64_t begin; (begin = next.fetch_add(grain)) < count;) work(begin, std::min(begin + grain, count));
  });
}

void parallel_shares(int64_t count, int64_t least, int64_t most, const RangeWork& work) {
  const int threads = std::clamp<int64_t>(count / least, 1, thread_count());
  std::atomic<int64_t> next = 0;
  run_on_threads(threads, [&] {
    for (int64_t begin = next; begin < count;) {
      const int64_t end = std::min(begin + std::clamp((count - begin) / threads, least, most), count);
      if (!next.compare_exchange_weak(begin, end)) continue;
      work(begin, end);
      begin = next;
    }
  });
}

}  // namespace nk::cpu
