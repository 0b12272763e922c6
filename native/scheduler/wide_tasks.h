// Gathers workers for the tasks that take more than one.
//
// While a wide task is queued here, each worker joins it before it takes any other task. The last
// to join runs it, and the others sleep until it returns. Only the first in the queue gathers
// workers, and it is no wider than the pool, so it starts once the running jobs have returned.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "scheduler/task.h"

namespace tensormap {

class WideTasks {
 public:
  // Workers that the queued tasks still need.
  size_t missing() const { return missing_; }

  void add(TaskSlot& task, size_t width) {
    const auto team = std::make_shared<Team>();
    team->task = &task;
    team->missing = width;
    std::lock_guard guard(mutex_);
    teams_.push_back(team);
    missing_ += width;
  }

  // Lends this worker to the first task, if there is one, until `run(task)` has returned on one.
  template <class Run>
  void join(Run run) {
    std::unique_lock guard(mutex_);
    if (teams_.empty()) return;
    const std::shared_ptr<Team> team = teams_.front();
    --missing_;
    if (--team->missing > 0) return team->returned.wait(guard, [&] { return !team->task; });
    teams_.pop_front();
    guard.unlock();
    run(*team->task);
    guard.lock();
    team->task = nullptr;
    guard.unlock();
    team->returned.notify_all();
  }

 private:
  struct Team {
    TaskSlot* task;
    size_t missing;
    std::condition_variable returned;
  };

  alignas(64) std::atomic<size_t> missing_{0};
  std::mutex mutex_;
  std::deque<std::shared_ptr<Team>> teams_;
};

}  // namespace tensormap
