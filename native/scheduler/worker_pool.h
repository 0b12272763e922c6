// What the workers of one queue share: their ready tasks, and the means to wake each other.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "scheduler/gil_turns.h"
#include "scheduler/idle_workers.h"
#include "scheduler/lane_queues.h"
#include "scheduler/wide_tasks.h"

namespace tensormap {

class WorkerPool {
 public:
  // `host` is null for a pool without a Python lane.
  WorkerPool(int workers, Host* host);

  int size() const { return size_; }
  Host* host() const { return host_; }
  LaneQueues& ready(Lane lane) { return lanes_[static_cast<size_t>(lane)]; }
  GilTurns* gil() { return gil_ ? &*gil_ : nullptr; }
  IdleWorkers& idle() { return idle_; }
  IdleWorkers::WorkerWaiter& waiter(int worker) { return waiters_[worker]; }
  WideTasks& wide() { return wide_; }

  // Queues a task for a thread that is not one of these workers. It must call `wake_if_needed`.
  void push(TaskSlot& task);

  // Until some task has a priority, a worker need not look at other queues for a higher one.
  void note_priority();
  bool has_priorities() const { return has_priorities_.load(std::memory_order_relaxed); }
  int32_t highest_priority();

  // How many more workers could begin on something now.
  size_t backlog();
  bool needs_watcher() const { return gil_ && gil_->needs_watcher(); }

  // Call after anything that may raise the backlog.
  void wake_if_needed() {
    if (idle_.needs_waking()) wake_more();
  }
  // Wakes up to two, whether or not others search. As each woken worker that finds work does this,
  // n workers are up after log n wake-ups in a row.
  void wake_more();

  // Workers that spin in greater numbers only keep the others from their CPUs.
  bool may_spin() const { return idle_.searching() <= most_spinning_; }

  bool stopping() const { return stopping_; }
  void stop();

 private:
  const int size_, most_spinning_;
  Host* const host_;
  std::atomic<bool> has_priorities_{false}, stopping_{false};
  std::array<LaneQueues, 2> lanes_;
  std::optional<GilTurns> gil_;
  std::vector<IdleWorkers::WorkerWaiter> waiters_;
  IdleWorkers idle_;
  WideTasks wide_;
};

}  // namespace tensormap
