// The unfinished tasks, and the edges between them.
#pragma once

#include <memory>
#include <vector>

#include "scheduler/finish_counter.h"
#include "scheduler/task_list.h"

namespace tensormap {

// A task is opened, gets its edges, is released, runs and finishes. The thread that finishes it
// tells nobody but its successors and waiters: the submitting side finds finished tasks later, in
// bulk, and takes their records back.
//
// A task's writes reach a successor by one of two release-acquire pairs: through `id` if it had
// finished when the edge was to be added, and otherwise through the successor's `blockers`.
class Window {
 public:
  static constexpr size_t kSweepEvery = 64;  // tasks

  Window(size_t size, int workers);

  // One thread at a time calls these: they need the scheduler's submit lock.

  TaskId next_id() const { return next_id_; }
  void sweep();  // takes back the records of finished tasks, if that is cheap
  TaskId oldest_unfinished();
  size_t unfinished();
  size_t unfinished_before(TaskId end) const;
  TaskRef newest_unfinished_before(TaskId end) const;
  TaskRef find(TaskId task) const { return tasks_.find(task); }
  bool full() { return opened_ - seen_finished_ >= size_ && unfinished() >= size_; }

  // The record that the next `open` will use. It allocates, so that `open` need not.
  TaskSlot& spare() {
    if (opened_ % kSweepEvery == 0) sweep();
    if (free_.empty()) grow();
    return *free_.back();
  }
  void open(const Job& job, const PackedAccesses& accesses) noexcept;
  // The newest task, which is running, takes a higher id. Those in between count as finished.
  void renumber_newest(TaskId id);
  // Does nothing if `before` has finished. Failing would lose an edge, so running out of memory
  // here ends the process.
  void add_edge(TaskRef before, TaskSlot& task) noexcept {
    if (!before.finished()) link(before, task);
  }
  void add_edges(std::span<const TaskRef> before, TaskSlot& task) noexcept {
    for (const TaskRef one : before) add_edge(one, task);
  }
  // The task has all its edges. True if it is ready; if not, a predecessor will make it so.
  bool release(TaskSlot& task) {
    const uint32_t unused = kUnreleased - task.edges;
    return task.edges == 0 || task.blockers.fetch_sub(unused, std::memory_order_acq_rel) == unused;
  }

  // The finished tasks in all that leave room for one more.
  uint64_t finishes_for_room() const { return opened_ < size_ ? 0 : opened_ - size_ + 1; }

  // Any thread may call these.

  // Call before the task runs, so that `finish` finds its successors in the cache.
  void prefetch_successors(const TaskSlot& task) const;
  // Appends the tasks that became ready; the record may be reused at once. False, with nothing
  // changed, while the task's result is awaited.
  bool finish(TaskSlot& task, size_t thread, std::vector<TaskSlot*>& ready);
  bool wait_for(TaskRef task, Duration timeout);
  void wait_for_finishes(uint64_t goal, Duration timeout);  // may return early

 private:
  static constexpr size_t kChunk = 256;  // records
  // Keeps a task from becoming ready while it gets its edges, which then need no atomic addition.
  static constexpr uint32_t kUnreleased = uint32_t{1} << 31;

  TaskSlot& slot(uint32_t index) const { return chunks_[index / kChunk][index % kChunk]; }
  void grow();
  void link(TaskRef before, TaskSlot& task) noexcept;
  void take_back(const TaskList::Item& item) { free_.push_back(item.task.slot); }

  const size_t size_;
  std::vector<std::unique_ptr<TaskSlot[]>> chunks_;  // of a fixed length, since workers read it
  FinishCounter finished_;
  Signal watched_finished_;

  alignas(64) TaskId next_id_ = 0;
  uint64_t opened_ = 0, seen_finished_ = 0;
  TaskList tasks_;  // by id
  std::vector<TaskSlot*> free_;
  size_t chunks_used_ = 0;
};

}  // namespace tensormap
