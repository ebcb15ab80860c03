// The process's one pool of CPU threads, shared by the ops and by copies.
#pragma once

#include <cstdint>
#include <functional>

namespace nk::cpu {

/// Asks the operating system, so binding/os defines it.
int usable_cores();

/// How many threads this process may run at once.
int thread_count();

/// Calls `work` on this thread and on up to `threads - 1` others, and returns when every call has. A busy
/// pool lends fewer, so the calls must take their tasks from a common queue. Rethrows the first exception.
void run_on_threads(int threads, const std::function<void()>& work);

using RangeWork = std::function<void(int64_t begin, int64_t end)>;

/// Calls `work(begin, end)` on all cores, for ranges that cover [0, count). Every range but the last is
/// `grain` long, whatever the number of cores. A range should take some tens of microseconds.
void parallel_for(int64_t count, int64_t grain, const RangeWork& work);

/// As `parallel_for`, but each range is one thread's share of what is left, from `least` to `most` long
/// (guided scheduling). Threads stream long runs of memory and still finish together, but the ranges depend
/// on their number.
void parallel_shares(int64_t count, int64_t least, int64_t most, const RangeWork& work);

}  // namespace nk::cpu
