// The record of one unfinished task. Records are reused and never freed.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "scheduler/job.h"
#include "scheduler/packed_accesses.h"
#include "scheduler/spin_lock.h"

namespace tensormap {

struct LateTask;

struct alignas(64) TaskSlot {
  static constexpr int kInlineSuccessors = 5;

  // `complete` and `resume` race with the job's return. Whoever comes second acts for both: the
  // worker finds one of the last three states, or the caller finds `parked`.
  enum class Phase : uint8_t { waiting, running, parked, done, failed, resumed };
  // Whether the task has had a consumer, and whether its result is known.
  enum class Result : uint8_t { unused, awaited, resolved };

  // The first cache line has all that a worker touches when a task succeeds.
  SpinLock lock;         // guards the next three and the successors, and orders them with `id`
  bool watched = false;  // a thread waits for it
  Result result = Result::unused;
  // One more than kInlineSuccessors if there are `more_successors`. It and `successors` are
  // atomic only so that a prefetch may read them without the lock.
  std::atomic<uint8_t> successor_count{0};
  std::atomic<Phase> phase{Phase::waiting};
  std::atomic<bool> spoiled{false};  // `cause` is set
  Lane lane = Lane::native;
  bool is_bare_call = false;
  uint16_t width = 1, queue = 0;
  int32_t priority = 0;
  std::atomic<TaskId> id{kNoTask};  // kNoTask from when it finishes
  union {
    decltype(Job::run) run = nullptr;
    decltype(Job::call) call;
  };
  void* argument = nullptr;
  std::atomic<uint32_t> blockers{0};  // whoever takes it to 0 queues the task
  std::atomic<uint32_t> successors[kInlineSuccessors] = {};

  alignas(64) uint32_t index = 0;  // of this record
  uint32_t edges = 0;              // that lead to it
  TaskId cause = kNoTask;
  const PackedAccesses* accesses = nullptr;  // `own_accesses`, or those in a replayed graph
  PackedAccesses own_accesses;
  std::unique_ptr<std::vector<uint32_t>> more_successors;
  LateTask* late = nullptr;

  Job job() const {
    return {is_bare_call ? nullptr : run, argument, lane, priority, width, queue,
            is_bare_call ? call : nullptr};
  }
  void set_job(const Job& job) {
    is_bare_call = !job.run;
    is_bare_call ? void(call = job.call) : void(run = job.run);
    argument = job.argument;
    lane = job.lane;
    priority = job.priority;
    width = job.width;
    queue = job.queue;
  }
};
static_assert(sizeof(TaskSlot) == 128);

// Names a task for good: it gives the right answer even after another task took the record.
struct TaskRef {
  TaskSlot* slot = nullptr;
  TaskId id = 0;

  bool finished() const { return !slot || slot->id.load(std::memory_order_acquire) != id; }
};

}  // namespace tensormap
