#include "scheduler/lane_queues.h"

#include <algorithm>
#include <array>

namespace tensormap {
namespace {

constexpr int kMostPasses = 2;
constexpr size_t kBulk = 64;

}  // namespace

size_t LaneQueues::size() const {
  size_t sum = submitted_.size();
  for (const ReadyQueue& queue : local_) sum += queue.size();
  return sum;
}

int32_t LaneQueues::highest_priority() const {
  int32_t highest = submitted_.size() > 0 ? submitted_.first().priority : INT32_MIN;
  for (const ReadyQueue& queue : local_) {
    if (queue.size() > 0) highest = std::max(highest, queue.first().priority);
  }
  return highest;
}

std::optional<LaneQueues::Choice> LaneQueues::choose() {
  std::optional<Choice> best;
  for (ReadyQueue& queue : local_) {
    if (queue.size() == 0) continue;
    const Rank rank = queue.first();
    if (!best || rank.before(best->rank)) best = {&queue, rank, false};
  }
  if (submitted_.size() == 0) return best;
  const Choice fresh{&submitted_, submitted_.first(), false};
  if (!best || fresh.rank.priority > best->rank.priority) return fresh;
  if (fresh.rank.priority < best->rank.priority) return best;
  best->passes_submitted = best->rank.since != Rank::kAtSubmit;
  const bool overdue =
      best->passes_submitted && passes_.load(std::memory_order_relaxed) >= kMostPasses;
  return overdue || fresh.rank.id < best->rank.id ? fresh : best;
}

LaneQueues::Taken LaneQueues::take(const Choice& choice, ReadyQueue& own, bool in_bulk) {
  const bool fresh = choice.queue == &submitted_;
  if (choice.passes_submitted) passes_.fetch_add(1, std::memory_order_relaxed);
  if (fresh && passes_.load(std::memory_order_relaxed) > 0) passes_ = 0;

  union Room {
    Room() {}  // leaves the memory untouched
    std::array<ReadyTask, kBulk> tasks;
  } room;
  size_t wanted = 1;
  if (in_bulk && choice.queue != &own) {
    wanted = fresh ? kBulk : std::clamp<size_t>(choice.queue->size() / 2, 1, kBulk);
  }
  const std::span tasks(room.tasks.data(), choice.queue->pop({room.tasks.data(), wanted}));
  if (tasks.empty()) return {};
  for (const ReadyTask& ready : tasks) prefetch_for_write(ready.task);
  if (tasks.size() > 1) own.push(tasks.subspan(1));
  return {tasks[0].task, fresh && tasks.size() < wanted ? tasks.size() : 0};
}

}  // namespace tensormap
