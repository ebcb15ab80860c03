#include "threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "primitives/arithmetic.h"

namespace nk::cpu {

namespace {

// Waking a sleeping thread takes about as long as this, so threads poll first.
template <class Condition>
void poll_briefly(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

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
  std::atomic<int> helpers_inside = 0;
};

// Its threads start on demand, and sleep between jobs until the process ends.
class Pool {
 public:
  void run(Job& job, int helpers) {
    std::unique_lock lock(mutex_);
    for (; threads_ < helpers; ++threads_) std::thread(&Pool::help, this).detach();
    invitations_.insert(invitations_.end(), helpers, &job);
    lock.unlock();
    ++jobs_started_;
    invited_.notify_all();
    job.run();
    poll_briefly([&] { return job.helpers_inside == 0; });
    lock.lock();
    std::erase(invitations_, &job);
    left_.wait(lock, [&] { return job.helpers_inside == 0; });
  }

 private:
  void help() {
    for (std::unique_lock lock(mutex_);;) {
      if (invitations_.empty()) {
        const unsigned seen = jobs_started_;
        lock.unlock();
        poll_briefly([&] { return jobs_started_ != seen; });
        lock.lock();
      }
      invited_.wait(lock, [&] { return !invitations_.empty(); });
      Job& job = *invitations_.front();
      invitations_.pop_front();
      ++job.helpers_inside;
      lock.unlock();
      job.run();
      lock.lock();
      if (--job.helpers_inside == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable invited_, left_;
  std::deque<Job*> invitations_;
  std::atomic<unsigned> jobs_started_ = 0;
  int threads_ = 0;
};

int usable_cores() {
#ifdef __linux__
  // hardware_concurrency also counts the cores that taskset or a container keeps from this process.
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace

int thread_count() {
  static const int count = usable_cores();
  return count;
}

void run_on_threads(int threads, const std::function<void()>& work) {
  if (threads <= 1) return work();
  static Pool& pool = *new Pool;
  Job job{work};
  pool.run(job, threads - 1);
  if (job.error) std::rethrow_exception(job.error);
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain) return count > 0 ? work(0, count) : void();
  std::atomic<int64_t> next = 0;
  run_on_threads(std::min<int64_t>(thread_count(), ceil_div(count, grain)), [&] {
    for (int64_t begin; (begin = next.fetch_add(grain)) < count;) work(begin, std::min(begin + grain, count));
  });
}

}  // namespace nk::cpu
