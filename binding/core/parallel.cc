#include "parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "stream.h"

namespace nk {

namespace {

// On an H100 host, 8 threads with 2 MiB each move 256 MiB up in 8 ms and down in 14; more gain little.
constexpr size_t kMaxThreads = 8;
constexpr size_t kMinChunkBytes = 256 << 10;

struct Job {
  bool isOverdue() const { return next > 0 && std::chrono::steady_clock::now() > deadline; }

  void run() {
    try {
      for (size_t offset; !isOverdue() && (offset = next.fetch_add(chunk)) < bytes;)
        work(offset, std::min(chunk, bytes - offset));
    } catch (...) {
      next = bytes;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  const size_t bytes, chunk;
  const std::function<void(size_t, size_t)>& work;
  const Deadline deadline;
  std::atomic<size_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
  std::atomic<size_t> helpersInside = 0;
};

// Shared by all environments. Its threads start on demand and sleep between copies until the process ends.
class Pool {
 public:
  void run(Job& job, size_t helpers) {
    std::unique_lock lock(mutex_);
    for (; threads_ < helpers; ++threads_) std::thread(&Pool::help, this).detach();
    invitations_.insert(invitations_.end(), helpers, &job);
    lock.unlock();
    invited_.notify_all();
    job.run();
    // The helpers are nearly done, and waking this thread again would take longer.
    spinUntil([&] { return job.helpersInside == 0; });
    lock.lock();
    std::erase(invitations_, &job);
    left_.wait(lock, [&] { return job.helpersInside == 0; });
  }

 private:
  void help() {
    for (std::unique_lock lock(mutex_);;) {
      invited_.wait(lock, [&] { return !invitations_.empty(); });
      Job& job = *invitations_.front();
      invitations_.pop_front();
      ++job.helpersInside;
      lock.unlock();
      job.run();
      lock.lock();
      if (--job.helpersInside == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable invited_, left_;
  std::deque<Job*> invitations_;
  size_t threads_ = 0;
};

}  // namespace

size_t forEachChunk(size_t bytes, const std::function<void(size_t, size_t)>& work, Deadline deadline) {
  if (bytes <= kMinChunkBytes) {
    work(0, bytes);
    return bytes;
  }
  // Leaves a core to the event loop.
  static const size_t threads =
      std::clamp<size_t>(std::thread::hardware_concurrency(), 2, kMaxThreads + 1) - 1;
  static Pool& pool = *new Pool;
  size_t chunk = kMinChunkBytes;
  while (chunk < kMaxChunkBytes && chunk * threads * 2 <= bytes) chunk *= 2;
  Job job{bytes, chunk, work, deadline};
  pool.run(job, std::min(threads - 1, (bytes - 1) / chunk));
  if (job.error) std::rethrow_exception(job.error);
  return std::min<size_t>(job.next, bytes);
}

}  // namespace nk
