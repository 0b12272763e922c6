// A task of the C API, from its submission to its end.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "capi/runtime/trace.h"
#include "tensormap/runtime.h"

namespace tensormap::capi {

// One allocation, which also holds the copies of the argument and the name.
class alignas(std::max_align_t) Task {
 public:
  struct Delete {
    void operator()(Task* task) const { operator delete(task); }
  };
  using Owner = std::unique_ptr<Task, Delete>;

  // A task frees itself when it ends, unless it is `in_graph`. Throws for a queue that is unknown.
  static Owner make(tm_runtime& runtime, const tm_task& task, bool in_graph);

  Job job() { return {run, this, Lane::native, priority_, 1, queue_}; }

 private:
  friend class PendingTasks;
  Task() = default;

  static Outcome run(void* argument, const Turn& turn);
  void end(TaskId id, Trace::Ending ending);

  tm_runtime* runtime_;
  decltype(tm_task::function) function_;
  decltype(tm_task::skipped) skipped_;
  void* argument_;
  std::string_view name_;
  int32_t priority_;
  uint16_t queue_;
  bool in_graph_;
  Trace::Run run_{};
};

// The tasks that have returned TM_PENDING. Completion races with that return:
//
//  1. If the return comes first, the task is parked here, and complete() ends it.
//  2. If complete() comes first, the scheduler notes it and so does `early_`. The return ends it.
//
// Either way the task's failure is logged before the scheduler lets anyone see that it is over.
class PendingTasks {
 public:
  void park(TaskId id, Task& task);
  // False if the task has not started, has ended, or has been completed before.
  bool complete(tm_runtime& runtime, TaskId id, bool failed);

 private:
  std::mutex lock_;
  std::unordered_map<TaskId, Task*> parked_;
  std::unordered_map<TaskId, Trace::Ending> early_;
};

}  // namespace tensormap::capi
