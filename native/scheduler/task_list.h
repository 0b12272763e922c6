// Tasks in ascending order of a key, until they are seen to have finished.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "scheduler/task.h"

namespace tensormap {

class TaskList {
 public:
  struct Item {
    uint64_t key;
    TaskRef task;
  };

  size_t size() const { return items_.size() - head_; }
  std::span<const Item> items() const { return std::span(items_).subspan(head_); }
  std::span<const Item> below(uint64_t key) const {
    return {items().begin(), std::ranges::lower_bound(items(), key, {}, &Item::key)};
  }

  void push(uint64_t key, TaskRef task) { items_.push_back({key, task}); }
  Item& newest() { return items_.back(); }

  // A task that is no longer listed has finished.
  TaskRef find(uint64_t key) const {
    if (size() == 0) return {};
    // Recent keys have no gaps between them.
    const uint64_t age = items_.back().key - key;
    if (age < size() && items_.rbegin()[age].key == key) return items_.rbegin()[age].task;
    const size_t at = below(key).size();
    return at < size() && items()[at].key == key ? items()[at].task : TaskRef{};
  }

  // Removes the finished tasks before the first unfinished one, and shows each to `removed`.
  template <class Removed>
  void sweep_front(Removed removed) {
    for (; size() > 0 && items_[head_].task.finished(); ++head_) {
      if (size() > kLookAhead) __builtin_prefetch(items_[head_ + kLookAhead].task.slot);
      removed(items_[head_]);
    }
    if (head_ < size()) return;
    items_.erase(items_.begin(), items_.begin() + head_);
    head_ = 0;
  }

  template <class Removed>
  void sweep_all(Removed removed) {
    size_t kept = 0;
    for (const Item item : items()) {
      item.task.finished() ? removed(item) : void(items_[kept++] = item);
    }
    items_.resize(kept);
    head_ = 0;
  }

  // Whether sweep_all would remove half of the list or more, and so cost little for each task.
  bool is_mostly_finished(size_t unfinished) const { return size() >= kShort + 2 * unfinished; }

  static constexpr size_t kShort = 256;

 private:
  static constexpr size_t kLookAhead = 8;

  std::vector<Item> items_;
  size_t head_ = 0;
};

}  // namespace tensormap
