// The ring of live tasks, and the edges between them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "map/tensor_map.h"
#include "scheduler/signal.h"
#include "scheduler/spin_lock.h"

namespace tensormap {

// A hosted job needs its worker to enter the host first (for Python, to take the GIL).
enum class Lane : uint8_t { native, hosted };

struct Job {
  void (*run)(void*);
  void* argument;
  Lane lane = Lane::native;
};

// One task, in one cache line. Task i uses slot i mod capacity, in lap i / capacity.
struct alignas(64) Slot {
  static constexpr int kInline = 4;

  SpinLock lock;  // guards `watched` and the successors, and orders both with `laps`
  bool watched = false;
  uint8_t inline_count = 0;
  Lane lane = Lane::native;
  std::atomic<uint32_t> blockers{0};  // whoever takes it to 0 owns the task
  std::atomic<uint64_t> laps{0};      // tasks that have finished in this slot
  void (*run)(void*) = nullptr;
  void* argument = nullptr;
  Slot* next = nullptr;  // belongs to the ready queue
  std::unique_ptr<std::vector<uint32_t>> more_successors;
  uint32_t successors[kInline] = {};
};
static_assert(sizeof(Slot) == 64);

// One thread at a time opens tasks and retires them (the scheduler's submit lock); any thread may
// finish, query or wait. `laps` only grows, so a question about an old task has the right answer
// even after a newer one took its slot.
//
// A task's writes reach a successor by one of two release-acquire pairs: through `laps` if it had
// finished when the successor was opened, and otherwise through the successor's `blockers`.
class Window {
 public:
  explicit Window(size_t size);

  size_t size() const { return size_; }
  TaskId next() const { return next_; }
  TaskId oldest() const { return oldest_; }
  bool full() const { return next_ - oldest_ >= size_; }

  // Moves `oldest` past the tasks that have finished.
  void retire();

  // Opens task `next()`. Returns it if it is ready, and null if a predecessor will release it.
  // Failing halfway would lose an edge, so running out of memory here ends the process.
  Slot* open(Job job, std::span<const TaskId> before) noexcept;

  // Makes a task that its caller owns wait for `before`. True if there is nothing to wait for.
  bool block(Slot& slot, std::span<const TaskId> before) noexcept;

  // Appends the tasks that became ready. The slot may be reused at once.
  void finish(Slot& slot, std::vector<Slot*>& released);

  bool finished(TaskId task) const {
    return slots_[task & mask_].laps.load(std::memory_order_acquire) > task >> shift_;
  }

  // False if the time ran out.
  bool wait_for(TaskId task, Duration timeout);

 private:
  bool add_successor(TaskId task, const Slot& successor);

  const size_t size_;
  const int shift_;
  const size_t mask_;
  const std::unique_ptr<Slot[]> slots_;
  alignas(64) TaskId next_ = 0;
  TaskId oldest_ = 0;
  alignas(64) Signal watched_finished_;
};

}  // namespace tensormap
