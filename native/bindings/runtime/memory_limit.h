// Runtime(max_bytes=...): how much memory is alive only because unfinished tasks hold it.
//
// Whether the program still holds an array cannot be known when it is submitted, since a loop drops
// it on its next turn. So there are two counts. The cheap one has every array that a live task
// touches, and is an upper bound. Only when that passes the limit does a census find the arrays
// that nobody else refers to, in the way of a cycle collector: an object is the tasks' alone if
// they, and objects that are theirs alone, account for all of its references.
//
// The allocator keeps a freed array's memory for the thread that made it. So the freed bytes are
// counted too, and the heap is trimmed before they and the live ones together pass the limit.
#pragma once

#include <atomic>
#include <functional>
#include <set>
#include <unordered_map>

#include "bindings/calls/objects.h"
#include "bindings/runtime/task.h"
#include "scheduler/signal.h"

namespace tensormap::bindings {

// With the GIL. `charge` may be called under the scheduler's lock.
class MemoryLimit {
 public:
  using Tasks = std::function<std::vector<nb::object>()>;

  void set_limit(uint64_t bytes, size_t window);

  void charge(Task& task, const Reach& reach);
  // Lets go of an ended task's arguments, which then count no longer.
  void release(Task& task);

  // Half of the limit is more than `is_over` is ever asked to allow for.
  bool may_be_over() const { return touched_ + freed_ > limit_ / 2; }
  // Whether `more` bytes would pass the limit. Never if the tasks keep nothing alive.
  bool is_over(uint64_t more, const Tasks& live);
  uint64_t new_bytes(const Task& task);
  void wait_for_release(Duration timeout);

  // Producers, whose results are not counted until they exist.
  uint64_t expected_bytes() const { return last_result_ * (producing_ + 1); }
  void start_producing(Task& task);
  void stop_producing(Task& task);
  void park(TaskId task);
  // The first parked task, if there is room for it or it is no later than `needed`.
  std::optional<TaskId> next_to_resume(TaskId needed);
  bool has_parked() const { return has_parked_; }

  Duration waited() const { return Duration(waited_); }  // by `submit`, or by some producer

 private:
  struct Entry {
    uint64_t bytes;
    uint32_t users = 0;
    bool alone = false;  // as the last census found; nobody can get it back but through a task
  };

  void add(Task& task, PyObject* owner, uint64_t bytes, bool alone);
  void take_census(const Tasks& live);
  bool exceeds(uint64_t more) const {
    return alone_ > 0 && alone_ + std::min(more, limit_ / 2) > limit_;
  }

  uint64_t limit_ = UINT64_MAX;
  uint64_t smallest_ = 0;  // a full window of smaller arrays is a small part of the limit
  std::atomic<uint64_t> touched_{0}, alone_{0};
  std::atomic<uint64_t> added_{0};  // since the last census
  std::atomic<uint64_t> freed_{0};  // since the heap was last trimmed
  std::atomic<uint64_t> last_result_{0}, producing_{0}, releases_{0};
  std::atomic<bool> has_parked_{false}, has_waiter_{false};
  std::atomic<Duration::rep> waited_{0};
  Signal released_;
  SpinLock lock_;  // guards these, and each task's `charged`
  std::unordered_map<PyObject*, Entry> entries_;
  std::set<TaskId> parked_;
  Instant parked_since_;
};

}  // namespace tensormap::bindings
