// Lets go of native tasks. They finish without the GIL, but their arrays need it to be released.
#pragma once

#include <functional>
#include <vector>

#include "bindings/runtime/task.h"
#include "platform/threads.h"
#include "scheduler/signal.h"
#include "scheduler/spin_lock.h"

namespace tensormap::bindings {

// Whoever holds the GIL anyway, in submit or after a wait, sweeps. For the times when nobody does
// there is a thread, so that a worker never stands in line for the GIL while native tasks are
// ready.
class DeferredRelease {
 public:
  explicit DeferredRelease(std::function<void(Task&)> release) : release_(std::move(release)) {}
  ~DeferredRelease() { stop(); }

  void start();  // before the first `hand_over`; later calls do nothing
  void hand_over(Task& task);

  // With the GIL.
  void sweep() {
    if (waiting_.load(std::memory_order_relaxed)) sweep_now();
  }
  void sweep_all();  // also waits for the sweeps that other threads have begun

  void stop();  // without the GIL

 private:
  void sweep_now();
  void work();

  const std::function<void(Task&)> release_;
  SpinLock lock_;  // guards `tasks_`, and every write to `waiting_`
  std::vector<Task*> tasks_;
  std::atomic<bool> waiting_{false}, stopping_{false};
  std::atomic<int> sweeps_{0};
  Signal changed_;
  std::once_flag started_;
  Thread thread_;
};

}  // namespace tensormap::bindings
