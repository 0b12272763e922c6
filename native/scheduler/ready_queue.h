// One queue of ready tasks, which any thread may push to and take from.
#pragma once

#include <atomic>
#include <span>
#include <tuple>
#include <vector>

#include "platform/clock.h"
#include "scheduler/task.h"

namespace tensormap {

// The order of ready tasks: by priority, then by when they became ready, then by id.
struct Rank {
  static constexpr Instant kAtSubmit{};  // the time of tasks that no worker made ready

  int32_t priority;
  Instant since;
  TaskId id;

  bool before(const Rank& other) const {
    return std::tie(other.priority, since, id) < std::tie(priority, other.since, other.id);
  }
};

struct ReadyTask {
  Rank rank;
  TaskSlot* task;
};

// Tasks mostly come in order, and go to a sorted run at no cost. The others go to a heap. Only a
// thief or a submitter meets the owner at the lock, and a thief takes many tasks at once.
class alignas(64) ReadyQueue {
 public:
  void push(std::span<const ReadyTask> tasks);
  // Moves the first tasks to `room`, in order, and returns how many.
  size_t pop(std::span<ReadyTask> room);

  // A push to an empty queue is sequentially consistent with this; idle_workers.h relies on that.
  size_t size() const { return size_.load(); }
  // A hint, read without the lock: its fields may be stale, or come from different tasks.
  Rank first() const { return {priority_.load(relaxed), since_.load(relaxed), id_.load(relaxed)}; }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  bool heap_is_first() const {
    return !heap_.empty() && (head_ == run_.size() || heap_[0].rank.before(run_[head_].rank));
  }
  void publish();

  SpinLock lock_;
  std::atomic<int32_t> priority_{0};
  std::atomic<size_t> size_{0};
  std::atomic<Instant> since_{};
  std::atomic<TaskId> id_{0};
  size_t head_ = 0;  // of the run
  std::vector<ReadyTask> run_, heap_;
};

}  // namespace tensormap
