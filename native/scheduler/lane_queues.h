// The ready tasks of one lane: a queue for each worker, and one for all other threads.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "scheduler/ready_queue.h"

namespace tensormap {

// The order across queues is by priority. Among equals:
//  - tasks that workers made ready take turns, the longest waiting first, so that equal chains
//    advance together;
//  - the first of those goes before a newer task that was ready at submit, so that begun work ends,
//    and frees its memory, before more begins;
//  - but not more than twice in a row, so that a new chain does not wait for the end of the others.
class LaneQueues {
 public:
  struct Choice {
    ReadyQueue* queue;
    Rank rank;
    bool passes_submitted;
  };
  struct Taken {
    TaskSlot* task = nullptr;
    size_t drained = 0;  // how many tasks it took, if they were the last submitted ones
  };

  explicit LaneQueues(size_t workers) : local_(workers) {}

  ReadyQueue& submitted() { return submitted_; }
  ReadyQueue& local(size_t worker) { return local_[worker % local_.size()]; }

  // These look at every queue, without a lock.
  size_t size() const;
  int32_t highest_priority() const;  // the lowest there is, if no task is ready
  std::optional<Choice> choose();

  // Takes the first task of the chosen queue, if it still has one. With `in_bulk`, more go to
  // `own`.
  Taken take(const Choice& choice, ReadyQueue& own, bool in_bulk);

 private:
  ReadyQueue submitted_;
  std::vector<ReadyQueue> local_;
  alignas(64) std::atomic<int> passes_{0};
};

}  // namespace tensormap
