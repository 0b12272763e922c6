// Puts workers to sleep, and wakes them when there is work.
//
// An idle worker is *searching* (awake, or woken) or *sleeping*. A wake-up costs as much as ten
// short tasks, so nobody is woken for new work while a worker searches. No work is left behind:
//  1. Whoever adds work publishes it, then reads `needs_waking`, and wakes a worker if it is true.
//  2. A worker counts itself as sleeping, then looks for work once more before it sleeps.
//  3. A worker that stops searching and takes work does step 1 for the work that remains.
// All these accesses are sequentially consistent, so of steps 1 and 2, one sees the other.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "platform/clock.h"
#include "platform/condition.h"

namespace tensormap {

class IdleWorkers {
 public:
  // One for each worker. It must outlive every call of `wake`.
  struct WorkerWaiter {
    ConditionVariable signal;
    bool woken = false;
  };

  explicit IdleWorkers(size_t workers) { sleepers_.reserve(workers); }

  int searching() const { return searching_; }
  bool any_sleeping() const { return sleeping_ > 0; }
  bool needs_waking() const { return searching_ == 0 && any_sleeping(); }

  void start_searching() { ++searching_; }
  void stop_searching() { --searching_; }

  // For a searching worker, which is one again afterwards. False if the time ran out.
  template <class HasWork>
  bool sleep(WorkerWaiter& waiter, Duration timeout, HasWork has_work) {
    lie_down(waiter);
    const bool work = has_work();
    return get_up(waiter, work ? Duration::zero() : timeout) || work;
  }

  // Wakes workers, the last to sleep first, until `wanted` are searching or none sleeps.
  void wake(int wanted);

 private:
  void lie_down(WorkerWaiter& waiter);
  bool get_up(WorkerWaiter& waiter, Duration timeout);

  alignas(64) std::atomic<int> searching_{0};
  std::atomic<int> sleeping_{0};
  alignas(64) std::mutex mutex_;
  std::vector<WorkerWaiter*> sleepers_;
};

}  // namespace tensormap
