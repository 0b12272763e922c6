#include "scheduler/window.h"

#include <algorithm>
#include <functional>
#include <new>
#include <ranges>
#include <utility>

namespace tensormap {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;
constexpr size_t kInline = TaskSlot::kInlineSuccessors;

// A window is an upper limit, so a larger one is met by this one.
constexpr size_t kLargestWindow = size_t{1} << 20;
// Records beyond twice the window: for a short list, and for tasks in the midst of finishing.
constexpr size_t kExtraRecords = 16384;
constexpr int kMostCounterParts = 64;

}  // namespace

Window::Window(size_t size, int workers)
    : size_(std::min(size, kLargestWindow)),
      chunks_((2 * size_ + kExtraRecords) / kChunk),
      finished_(std::clamp(workers, 1, kMostCounterParts)) {}

TaskId Window::oldest_unfinished() {
  tasks_.sweep_front(std::bind_front(&Window::take_back, this));
  return tasks_.size() > 0 ? tasks_.items().front().key : next_id_;
}

size_t Window::unfinished() {
  seen_finished_ = finished_.total();
  return opened_ - seen_finished_;
}

size_t Window::unfinished_before(TaskId end) const {
  return std::ranges::count_if(tasks_.below(end), [](auto& item) { return !item.task.finished(); });
}

TaskRef Window::newest_unfinished_before(TaskId end) const {
  const auto items = tasks_.below(end);
  const auto unfinished = [](const TaskList::Item& item) { return !item.task.finished(); };
  const auto found = std::find_if(items.rbegin(), items.rend(), unfinished);
  return found == items.rend() ? TaskRef{} : found->task;
}

void Window::sweep() {
  oldest_unfinished();
  if (tasks_.is_mostly_finished(0) && tasks_.is_mostly_finished(unfinished())) {
    tasks_.sweep_all(std::bind_front(&Window::take_back, this));
  }
}

void Window::grow() {
  if (chunks_used_ == chunks_.size()) throw std::bad_alloc();
  free_.reserve(kChunk);
  chunks_[chunks_used_] = std::make_unique<TaskSlot[]>(kChunk);
  for (size_t index = ++chunks_used_ * kChunk; free_.size() < kChunk;) {
    free_.push_back(&slot(--index));
    free_.back()->index = index;
  }
}

void Window::open(const Job& job, const PackedAccesses& accesses) noexcept {
  TaskSlot& task = *free_.back();
  free_.pop_back();
  if (free_.size() > 4) {
    prefetch_for_write(free_.rbegin()[4]);  // a worker's cache had it last
    prefetch_for_write(&free_.rbegin()[4]->index);
    free_.rbegin()[1]->own_accesses.prefetch();
  }
  task.set_job(job);
  task.accesses = &accesses;
  task.edges = 0;
  task.phase.store(TaskSlot::Phase::waiting, relaxed);
  task.spoiled.store(false, relaxed);
  task.blockers.store(kUnreleased, relaxed);
  task.id.store(next_id_, std::memory_order_release);
  tasks_.push(next_id_, {&task, next_id_});
  ++next_id_;
  ++opened_;
}

void Window::renumber_newest(TaskId id) {
  TaskList::Item& item = tasks_.newest();
  item.key = item.task.id = id;
  item.task.slot->id.store(id, std::memory_order_release);
  next_id_ = id + 1;
}

void Window::link(TaskRef before, TaskSlot& task) noexcept {
  TaskSlot& from = *before.slot;
  std::lock_guard guard(from.lock);
  if (before.finished()) return;
  ++task.edges;
  const uint8_t count = from.successor_count.load(relaxed);
  if (count <= kInline) from.successor_count.store(count + 1, relaxed);
  if (count < kInline) return from.successors[count].store(task.index, std::memory_order_release);
  if (count == kInline) from.more_successors = std::make_unique<std::vector<uint32_t>>();
  from.more_successors->push_back(task.index);
}

void Window::prefetch_successors(const TaskSlot& task) const {
  const size_t count = std::min<size_t>(task.successor_count.load(relaxed), kInline);
  for (size_t i = 0; i < count; ++i) {
    prefetch_for_write(&slot(task.successors[i].load(std::memory_order_acquire)));
  }
}

bool Window::finish(TaskSlot& task, size_t thread, std::vector<TaskSlot*>& ready) {
  std::unique_lock guard(task.lock);
  if (task.result == TaskSlot::Result::awaited) return false;
  task.result = TaskSlot::Result::unused;
  uint32_t successors[kInline];
  for (size_t i = 0; i < kInline; ++i) successors[i] = task.successors[i].load(relaxed);
  const size_t count = task.successor_count.load(relaxed);
  task.successor_count.store(0, relaxed);
  const auto more = count > kInline ? std::move(task.more_successors) : nullptr;
  const bool watched = std::exchange(task.watched, false);
  finished_.add(thread);  // first, so that whoever sees the task finished finds it counted
  task.id.store(kNoTask, std::memory_order_release);
  guard.unlock();

  const auto count_down = [&](std::span<const uint32_t> indices) {
    for (const uint32_t index : indices) {
      TaskSlot& successor = slot(index);
      if (successor.blockers.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        ready.push_back(&successor);
      }
    }
  };
  count_down({successors, std::min(count, kInline)});
  if (more) count_down(*more);
  if (watched) watched_finished_.notify();
  return true;
}

bool Window::wait_for(TaskRef task, Duration timeout) {
  if (task.finished()) return true;
  task.slot->lock.lock();
  task.slot->watched = true;
  task.slot->lock.unlock();
  return watched_finished_.wait(timeout, [&] { return task.finished(); });
}

void Window::wait_for_finishes(uint64_t goal, Duration timeout) {
  if (finished_.total() >= goal) return;
  // To wake for each free place would cost more than a short task.
  const Duration patience = std::min<Duration>(timeout, std::chrono::milliseconds(2));
  finished_.wait_towards(goal + size_ / 4, patience);
  finished_.wait_towards(goal, timeout - patience);
}

}  // namespace tensormap
