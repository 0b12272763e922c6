// A condition variable whose timeouts may be well under a millisecond.
#pragma once

#include <condition_variable>
#include <mutex>

#include "platform/clock.h"

namespace tensormap {

#ifndef _WIN32

using ConditionVariable = std::condition_variable;

#else

// Windows rounds the timeout of its own up to the system's tick, 15.6 ms, which is a hundred times
// the scheduler's shortest. So each waiter waits for an event and a high-resolution timer.
class ConditionVariable {
 public:
  void notify_one() { notify(false); }
  void notify_all() { notify(true); }

  template <class Condition>
  bool wait_for(std::unique_lock<std::mutex>& lock, Duration timeout, Condition condition) {
    for (const Instant start = Clock::now(); !condition();) {
      const Duration waited = Clock::now() - start;
      if (waited >= timeout) return false;
      wait_once(lock, timeout - waited);
    }
    return true;
  }

 private:
  struct Waiter;

  void wait_once(std::unique_lock<std::mutex>& lock, Duration timeout);
  void notify(bool all);

  std::mutex mutex_;  // guards the list
  Waiter* first_ = nullptr;
};

#endif

}  // namespace tensormap
