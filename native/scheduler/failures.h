// The memory that failed and skipped tasks have spoiled, and why.
//
// Edges cannot carry a failure: the failed task may have left the window before its dependant is
// submitted, and a cheap method's false edge must skip nothing. So a task is checked against this
// index when its turn comes. Every earlier task that it conflicts with has finished by then.
//
// The index has one mark for each footprint, mode and cause, however many tasks repeat them.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <unordered_set>

#include "scheduler/access_index.h"
#include "scheduler/task.h"

namespace tensormap {

// Any thread may call anything. The lock is taken last, and only while there are failures.
class Failures {
 public:
  bool any() const { return any_.load(std::memory_order_acquire); }

  // Why the task must be skipped, if it must. It then spoils the task's accesses too.
  std::optional<TaskId> check(TaskSlot& task) {
    if (!any() && !task.spoiled.load(std::memory_order_relaxed)) [[likely]]
      return std::nullopt;
    return check_with_lock(task);
  }
  void spoil(TaskSlot& task, TaskId cause);  // unless the task has a cause already
  std::optional<TaskId> cause_for(std::span<const Access> accesses, TaskId task);
  void forget(const Footprint& freed);

  // `heeded`: an unfinished task lies between the cause and `from`.
  void forgive(TaskId cause, TaskId from, bool heeded);
  void forgive_all(TaskId end);

  // A forgiven cause stays while a task might heed it, and until `purge` hears that none can.
  bool needs_purge() const { return needs_purge_.load(std::memory_order_relaxed); }
  void purge(TaskId oldest_unfinished);

  size_t marks();

 private:
  struct Cause {
    TaskId forgiven_from = kNoTask;
    std::unordered_set<Id> nodes;  // that have its mark
  };
  struct Mark {
    TaskId first_task;  // that left it; only later ones heed it
    const Cause* cause;
  };
  using Marks = std::map<TaskId, Mark>;  // by cause

  std::optional<TaskId> check_with_lock(TaskSlot& task);
  std::optional<TaskId> earliest_cause(std::span<const Access> accesses, TaskId task);
  void mark(TaskSlot& task, TaskId cause);
  Cause& record_of(TaskId cause);
  void set_forgiven(TaskId cause, Cause& record, TaskId from);
  void drop(TaskId cause);
  void publish();

  alignas(64) std::atomic<bool> any_{false};
  std::atomic<bool> needs_purge_{false};

  alignas(64) SpinLock lock_;
  AccessIndex<Marks> index_;
  std::map<TaskId, Cause> causes_;
  std::set<std::pair<TaskId, TaskId>> forgiven_;  // from which task on, and the cause
  std::set<TaskId> ends_;                         // of `forgive_all`, for causes yet to come
  std::vector<Access> accesses_;                  // scratch
};

}  // namespace tensormap
