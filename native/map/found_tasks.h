// The tasks that a call finds. One may be found many times, so a full list first drops its
// repeats, and a list that was planned for the most distinct tasks never grows.
#pragma once

#include <algorithm>
#include <span>

#include "map/entry_ring.h"

namespace tensormap {

class FoundTasks {
 public:
  static size_t bytes_for(size_t planned) { return table_bytes<TaskId>(slots_for(planned)); }
  FoundTasks(Arena& arena, size_t planned) : tasks_(arena) { tasks_.reserve(slots_for(planned)); }

  std::span<const TaskId> all() const { return tasks_; }
  size_t size() const { return tasks_.size(); }
  void clear() { tasks_.clear(); }
  void swap(FoundTasks& other) noexcept { tasks_.swap(other.tasks_); }

  void add(TaskId task) {
    if (tasks_.size() == tasks_.capacity()) make_room();
    tasks_.push_back(task);
  }

  void sort_distinct() {
    if (tasks_.size() > 16) {
      sort_many();
    } else {
      for (size_t i = 1; i < tasks_.size(); ++i) {
        const TaskId task = tasks_[i];
        size_t at = i;
        for (; at > 0 && tasks_[at - 1] > task; --at) tasks_[at] = tasks_[at - 1];
        tasks_[at] = task;
      }
    }
    tasks_.erase(std::unique(tasks_.begin(), tasks_.end()), tasks_.end());
  }

  // These three are for a sorted list.
  void reverse() { std::ranges::reverse(tasks_); }
  void remove_if_last(TaskId task) {
    if (!tasks_.empty() && tasks_.back() == task) tasks_.pop_back();
  }
  size_t position_of(TaskId task) const {  // size() if it is absent
    const auto at = std::ranges::lower_bound(tasks_, task);
    return at != tasks_.end() && *at == task ? at - tasks_.begin() : size();
  }

 private:
  // An eighth to spare keeps the sorting linear in what is added, but for its logarithm.
  static size_t slots_for(size_t tasks) { return tasks + tasks / 8 + 32; }

  [[gnu::noinline]] void sort_many() {
    // Tiles are mostly found in the order in which they were written.
    if (!std::ranges::is_sorted(tasks_)) std::ranges::sort(tasks_);
  }

  [[gnu::noinline]] void make_room() {
    sort_distinct();
    if (slots_for(tasks_.size()) > tasks_.capacity()) tasks_.reserve(2 * tasks_.capacity());
  }

  Table<TaskId> tasks_;
};

}  // namespace tensormap
