#include "scheduler/ready_queue.h"

#include <algorithm>
#include <mutex>

namespace tensormap {
namespace {

constexpr auto later = [](const ReadyTask& a, const ReadyTask& b) { return b.rank.before(a.rank); };

}  // namespace

void ReadyQueue::push(std::span<const ReadyTask> tasks) {
  std::lock_guard guard(lock_);
  for (const ReadyTask& task : tasks) {
    if (run_.empty() || !task.rank.before(run_.back().rank)) {
      run_.push_back(task);
      if (run_.capacity() - run_.size() > 4) prefetch_for_write(&run_.back() + 4);
    } else {
      heap_.push_back(task);
      std::ranges::push_heap(heap_, later);
    }
  }
  publish();
}

size_t ReadyQueue::pop(std::span<ReadyTask> room) {
  std::lock_guard guard(lock_);
  const size_t count = std::min(room.size(), size_.load(relaxed));
  for (ReadyTask& task : room.first(count)) {
    if (heap_is_first()) {
      std::ranges::pop_heap(heap_, later);
      task = heap_.back();
      heap_.pop_back();
    } else {
      task = run_[head_++];
    }
  }
  if (2 * head_ >= run_.size()) {
    run_.erase(run_.begin(), run_.begin() + head_);
    head_ = 0;
  }
  publish();
  return count;
}

void ReadyQueue::publish() {
  const size_t size = run_.size() - head_ + heap_.size();
  if (size > 0) {
    const Rank& rank = heap_is_first() ? heap_[0].rank : run_[head_].rank;
    priority_.store(rank.priority, relaxed);
    since_.store(rank.since, relaxed);
    id_.store(rank.id, relaxed);
  }
  size_.load(relaxed) == 0 ? size_.store(size) : size_.store(size, relaxed);
}

}  // namespace tensormap
