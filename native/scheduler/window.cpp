#include "scheduler/window.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <utility>

namespace tensormap {
namespace {

// A window is an upper limit, so a larger one is met by this one, with its 64 MB of slots.
constexpr size_t kLargestWindow = size_t{1} << 20;

}  // namespace

Window::Window(size_t size)
    : size_(std::min(size, kLargestWindow)),
      shift_(std::countr_zero(std::bit_ceil(size_))),
      mask_((size_t{1} << shift_) - 1),
      slots_(new Slot[mask_ + 1]) {}

void Window::retire() {
  while (oldest_ < next_ && finished(oldest_)) ++oldest_;
}

Slot* Window::open(Job job, std::span<const TaskId> before) noexcept {
  assert(!full());
  Slot& slot = slots_[next_++ & mask_];
  __builtin_prefetch(&slots_[(next_ + 4) & mask_], 1);  // a worker's cache had it last
  slot.run = job.run;
  slot.argument = job.argument;
  slot.lane = job.lane;
  return block(slot, before) ? &slot : nullptr;
}

bool Window::block(Slot& slot, std::span<const TaskId> before) noexcept {
  // One blocker more than can be removed keeps the task ours until every edge is in.
  const auto limit = static_cast<uint32_t>(before.size()) + 1;
  slot.blockers.store(limit, std::memory_order_relaxed);
  uint32_t unused = limit;
  for (const TaskId task : before) unused -= add_successor(task, slot);
  return unused == limit || slot.blockers.fetch_sub(unused, std::memory_order_acq_rel) == unused;
}

bool Window::add_successor(TaskId task, const Slot& successor) {
  if (finished(task)) return false;
  Slot& slot = slots_[task & mask_];
  std::lock_guard guard(slot.lock);
  if (finished(task)) return false;
  const auto index = static_cast<uint32_t>(&successor - slots_.get());
  if (slot.inline_count < Slot::kInline) {
    slot.successors[slot.inline_count++] = index;
  } else {
    if (!slot.more_successors) slot.more_successors = std::make_unique<std::vector<uint32_t>>();
    slot.more_successors->push_back(index);
  }
  return true;
}

void Window::finish(Slot& slot, std::vector<Slot*>& released) {
  uint32_t successors[Slot::kInline];
  slot.lock.lock();
  std::copy_n(slot.successors, Slot::kInline, successors);
  const size_t count = std::exchange(slot.inline_count, 0);
  const auto more = std::move(slot.more_successors);
  const bool watched = std::exchange(slot.watched, false);
  slot.laps.store(slot.laps.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  slot.lock.unlock();

  const auto release = [&](std::span<const uint32_t> indices) {
    for (const uint32_t index : indices) {
      Slot& successor = slots_[index];
      if (successor.blockers.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        released.push_back(&successor);
      }
    }
  };
  release({successors, count});
  if (more) release(*more);
  if (watched) watched_finished_.notify();
}

bool Window::wait_for(TaskId task, Duration timeout) {
  if (finished(task)) return true;
  Slot& slot = slots_[task & mask_];
  slot.lock.lock();
  slot.watched = true;
  slot.lock.unlock();
  return watched_finished_.wait(timeout, [&] { return finished(task); });
}

}  // namespace tensormap
