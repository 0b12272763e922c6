// What a tm_runtime handle points to.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "capi/runtime/failure_log.h"
#include "capi/runtime/graph.h"
#include "capi/runtime/options.h"

struct tm_runtime {
  using TaskId = tensormap::TaskId;

  explicit tm_runtime(const tm_runtime_config& config);

  int first_worker(size_t queue) const;  // in the scheduler's count
  void wait_before(TaskId end);
  void wait_for_users(const tensormap::Footprint& footprint, TaskId end);
  // Throws TM_TASK_FAILED if a task below `end` failed, and lets later tasks run again.
  void report_failures_before(TaskId end);

  const uint64_t serial;  // no other runtime of this process has it
  const tensormap::Scheduler::Worker* const maker = tensormap::Scheduler::this_worker();
  const tensormap::capi::Queues queues;
  const std::unique_ptr<tensormap::capi::Trace> trace;
  std::atomic<bool> capturing{false};  // a cheap look at `capture`
  std::mutex capture_lock;
  std::unique_ptr<tensormap::capi::Capture> capture;
  tensormap::capi::RingHeap heap;
  tensormap::capi::FailureLog failures;
  tensormap::capi::PendingTasks pending;
  tensormap::Scheduler scheduler;  // last, since its workers use the others
};

namespace tensormap::capi {

// The runtime, if this thread may submit to it, or also wait for it. They throw otherwise.
tm_runtime& usable(tm_runtime* runtime);
tm_runtime& waitable(tm_runtime* runtime);

}  // namespace tensormap::capi
