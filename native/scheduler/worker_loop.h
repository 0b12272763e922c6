// What one worker does: take a task, run it, and queue those that it made ready.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "scheduler/worker_pool.h"

namespace tensormap {

class TaskRunner {
 public:
  // Runs the task's job, and appends the tasks of the same pool that can run because of it.
  virtual void run(TaskSlot& task, int worker, std::vector<TaskSlot*>& ready) = 0;

 protected:
  ~TaskRunner() = default;
};

// For the length of a *slice*, a worker keeps to its own tasks: one that it has just made ready,
// whose input is in its cache, or else the first in its queue. Only a higher priority elsewhere
// ends that early. After a slice, or with no task of its own, it takes the first of all the queues.
// So short tasks touch no shared state, and long ones run in the order of one global queue.
class WorkerLoop {
 public:
  // `position` counts the pool's workers, and `index` the scheduler's.
  WorkerLoop(WorkerPool& pool, TaskRunner& runner, int position, int index)
      : pool_(pool),
        runner_(runner),
        position_(position),
        index_(index),
        own_{&pool.ready(Lane::native).local(position), &pool.ready(Lane::python).local(position)} {
  }

  // Until the pool stops.
  void work();
  // For a thread that is no worker: runs native tasks until `done()`. False at the deadline.
  bool help(const std::function<bool()>& done, Instant deadline);

 private:
  ReadyQueue& own(Lane lane) const { return *own_[static_cast<size_t>(lane)]; }
  TaskSlot* take_any();
  TaskSlot* take_next(Lane lane);
  TaskSlot* take_own(Lane lane);
  TaskSlot* take(Lane lane, const LaneQueues::Choice& choice);
  std::optional<LaneQueues::Choice> choose(Lane lane);
  void queue_ready();

  void serve(TaskSlot& first, bool alone);
  void run(TaskSlot& task);
  bool is_wide(const TaskSlot& task) const { return task.width > 1 && pool_.size() > 1; }
  bool set_aside_if_wide(TaskSlot& task);
  void wake_others();

  bool wait_for_work();
  bool spin();

  WorkerPool& pool_;
  TaskRunner& runner_;
  const int position_, index_;
  const std::array<ReadyQueue*, 2> own_;
  std::vector<TaskSlot*> ready_;    // by the last task, and not yet queued
  std::vector<ReadyTask> entries_;  // scratch
  Instant now_, slice_end_;
  Instant next_look_;  // at the submitted tasks, once this worker has caught up with them
  bool short_tasks_ = false, just_woken_ = false, owes_wake_ = false;
};

}  // namespace tensormap
