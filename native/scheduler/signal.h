// Lets threads sleep until a condition that other threads change becomes true.
#pragma once

#include <mutex>

#include "platform/clock.h"
#include "platform/condition.h"

namespace tensormap {

class Signal {
 public:
  // Call after the change. Passing through the mutex keeps the call from falling between a
  // sleeper's last look and its sleep.
  void notify() {
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

  // Returns the condition's last value.
  template <class Condition>
  bool wait(Duration timeout, Condition condition) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, condition);
  }

 private:
  std::mutex mutex_;
  ConditionVariable changed_;
};

// A timeout that only keeps the deadline's arithmetic in range. Callers loop around it.
inline constexpr Duration kLongSleep = std::chrono::hours(1);

}  // namespace tensormap
