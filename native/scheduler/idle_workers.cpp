#include "scheduler/idle_workers.h"

namespace tensormap {

void IdleWorkers::lie_down(WorkerWaiter& waiter) {
  std::lock_guard guard(mutex_);
  waiter.woken = false;
  sleepers_.push_back(&waiter);
  ++sleeping_;
  --searching_;
}

bool IdleWorkers::get_up(WorkerWaiter& waiter, Duration timeout) {
  std::unique_lock guard(mutex_);
  if (timeout > Duration::zero())
    waiter.signal.wait_for(guard, timeout, [&] { return waiter.woken; });
  if (waiter.woken) return true;
  std::erase(sleepers_, &waiter);
  ++searching_;
  --sleeping_;
  return false;
}

void IdleWorkers::wake(int wanted) {
  // A fixed count, since the woken may find work and stop searching while this goes on.
  for (int left = wanted - searching_; left > 0; --left) {
    std::unique_lock guard(mutex_);
    if (sleepers_.empty() || searching_ >= wanted) return;
    WorkerWaiter& waiter = *sleepers_.back();
    sleepers_.pop_back();
    waiter.woken = true;
    ++searching_;
    --sleeping_;
    guard.unlock();
    waiter.signal.notify_one();
  }
}

}  // namespace tensormap
