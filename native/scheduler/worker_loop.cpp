#include "scheduler/worker_loop.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSlice = 2ms;
constexpr Duration kLongestStay = 5ms;  // in one lane, and so with the GIL
constexpr Duration kShortTask = 5us;    // such tasks change queues in bulk
constexpr Duration kSpin = 100us;       // about three wake-ups
constexpr Duration kPoll = 4us;  // lets short tasks pile up, so that cache lines move in bulk
constexpr size_t kStream = 8;    // so many tasks in one look mean that more are on their way
constexpr Duration kHelperNap = 50us;

Instant pause_until(Instant end) {
  Instant now;
  while ((now = Clock::now()) < end) {
    for (int i = 0; i < 16; ++i) cpu_relax();  // reading the clock slows a sibling hyperthread
  }
  return now;
}

}  // namespace

void WorkerLoop::work() {
  for (;;) {
    if (pool_.wide().missing() > 0) {
      wake_others();
      pool_.wide().join([&](TaskSlot& task) { serve(task, true); });
    } else if (TaskSlot* task = take_any()) {
      if (!set_aside_if_wide(*task)) serve(*task, false);
    } else if (!wait_for_work()) {
      return;
    }
  }
}

// Runs `first` and, unless `alone`, more tasks of its lane, all in one stay in the host.
[[gnu::flatten]] void WorkerLoop::serve(TaskSlot& first, bool alone) {
  const Lane lane = first.lane;
  const bool python = lane == Lane::python;
  std::optional<GilTurns::Stay> stay;
  if (python && pool_.gil()) stay.emplace(*pool_.gil());
  wake_others();
  if (python) pool_.host()->enter();
  if (stay) stay->start(), owes_wake_ = true;
  now_ = Clock::now();
  slice_end_ = now_ + kSlice;
  const Instant stay_end = alone ? now_ : now_ + kLongestStay;

  for (TaskSlot* task = &first;;) {
    run(*task);
    if (stay && stay->note_progress(now_)) owes_wake_ = true;
    if (now_ >= stay_end || pool_.wide().missing() > 0 || (stay && pool_.gil()->crowded())) break;
    task = take_next(lane);
    if (!task || set_aside_if_wide(*task)) break;
  }

  queue_ready();
  if (python) pool_.host()->leave();
  if (stay) stay->leave();
}

bool WorkerLoop::help(const std::function<bool()>& done, Instant deadline) {
  now_ = Clock::now();
  bool finished;
  for (Instant last_task = now_; !(finished = done()) && now_ < deadline;) {
    TaskSlot* task = take_own(Lane::native);
    if (const auto choice = task ? std::nullopt : choose(Lane::native)) {
      task = take(Lane::native, *choice);
    }
    if (task && !set_aside_if_wide(*task)) {
      run(*task);
      last_task = now_;
    } else {
      if (owes_wake_) wake_others();
      now_ - last_task < 2 * kSpin ? std::this_thread::yield() : sleep_for(kHelperNap);
      now_ = Clock::now();
    }
  }
  queue_ready();
  wake_others();
  return finished;
}

void WorkerLoop::run(TaskSlot& task) {
  if (owes_wake_) wake_others();
  runner_.run(task, index_, ready_);
  const Instant start = std::exchange(now_, Clock::now());
  short_tasks_ = now_ - start < kShortTask;
}

bool WorkerLoop::set_aside_if_wide(TaskSlot& task) {
  if (!is_wide(task)) return false;
  pool_.wide().add(task, std::min<int>(task.width, pool_.size()));
  owes_wake_ = true;
  return true;
}

void WorkerLoop::wake_others() {
  owes_wake_ = false;
  std::exchange(just_woken_, false) ? pool_.wake_more() : pool_.wake_if_needed();
}

// Choosing a task.

std::optional<LaneQueues::Choice> WorkerLoop::choose(Lane lane) {
  if (lane == Lane::python && !pool_.host()) return std::nullopt;
  return pool_.ready(lane).choose();
}

// The first task of both lanes.
TaskSlot* WorkerLoop::take_any() {
  for (;;) {
    const auto native = choose(Lane::native);
    const bool admitted = !pool_.gil() || pool_.gil()->admits_worker();
    const auto python = admitted ? choose(Lane::python) : std::nullopt;
    if (!native && !python) return nullptr;
    const auto key = [](const Rank& rank) { return std::pair(-int64_t{rank.priority}, rank.id); };
    const bool is_native = native && (!python || key(native->rank) < key(python->rank));
    TaskSlot* task = is_native ? take(Lane::native, *native) : take(Lane::python, *python);
    if (task) return task;
  }
}

// Null if this lane has no task, or the other has one of higher priority.
TaskSlot* WorkerLoop::take_next(Lane lane) {
  if (TaskSlot* task = take_own(lane)) return task;
  if (lane == Lane::native && now_ < next_look_) now_ = pause_until(next_look_);
  const auto choice = choose(lane);
  if (!choice || (pool_.has_priorities() && choice->rank.priority < pool_.highest_priority())) {
    return nullptr;
  }
  return take(lane, *choice);
}

// Leaves `ready_` empty.
TaskSlot* WorkerLoop::take_own(Lane lane) {
  if (now_ >= slice_end_) return queue_ready(), nullptr;
  int32_t highest = INT32_MIN;
  if (pool_.has_priorities()) {
    highest = pool_.highest_priority();
    for (const TaskSlot* task : ready_) highest = std::max(highest, task->priority);
  }
  const auto kept = std::ranges::find_if(ready_, [&](const TaskSlot* task) {
    return task->lane == lane && task->priority >= highest;
  });
  ReadyTask next{{}, nullptr};
  if (kept != ready_.end()) {
    next.task = *kept;
    ready_.erase(kept);
  }
  queue_ready();
  ReadyQueue& queue = own(lane);
  if (!next.task && queue.size() > 0 && queue.first().priority >= highest) queue.pop({&next, 1});
  return next.task;
}

TaskSlot* WorkerLoop::take(Lane lane, const LaneQueues::Choice& choice) {
  const auto [task, drained] = pool_.ready(lane).take(choice, own(lane), short_tasks_);
  slice_end_ = now_ + kSlice;
  if (drained > 0) next_look_ = now_ + (drained < kStream ? kPoll : 4 * kPoll);
  owes_wake_ |= short_tasks_;  // tasks were in no queue for a moment
  return task;
}

void WorkerLoop::queue_ready() {
  if (ready_.empty()) return;
  std::array<size_t, 2> counts{};
  for (const TaskSlot* task : ready_) ++counts[static_cast<size_t>(task->lane)];
  // A task may be gone as soon as it is pushed, so all are read first.
  entries_.resize(ready_.size());
  std::array<size_t, 2> next{0, counts[0]};
  for (TaskSlot* task : ready_) {
    const Rank rank{task->priority, now_, task->id.load(std::memory_order_relaxed)};
    entries_[next[static_cast<size_t>(task->lane)]++] = {rank, task};
  }
  const std::span entries(entries_);
  if (counts[0]) own(Lane::native).push(entries.first(counts[0]));
  if (counts[1]) own(Lane::python).push(entries.last(counts[1]));
  ready_.clear();
  owes_wake_ = true;
}

// Waiting for a task.

// False if the pool stops.
bool WorkerLoop::wait_for_work() {
  IdleWorkers& idle = pool_.idle();
  GilTurns* const gil = pool_.gil();
  const auto called = [&] { return pool_.backlog() > 0 || pool_.stopping(); };
  idle.start_searching();
  for (bool woken = true; !(woken && spin()) && !called();) {
    const auto watch = gil ? gil->begin_watch() : std::nullopt;
    woken = idle.sleep(pool_.waiter(position_), watch ? GilTurns::kBetweenLooks : kLongSleep,
                       [&] { return called() || pool_.needs_watcher(); });
    if (watch) gil->end_watch(*watch, !woken);
    just_woken_ = true;
    short_tasks_ = false;
    if (called()) break;
  }
  idle.stop_searching();
  now_ = Clock::now();
  return !pool_.stopping();
}

// True if there may be work. The more workers spin, the less often each looks.
bool WorkerLoop::spin() {
  if (pool_.gil() && !pool_.gil()->admits_worker()) return false;
  const Instant start = Clock::now();
  for (Instant now = start; now < start + kSpin && pool_.may_spin();) {
    const Instant look = now + kPoll * pool_.idle().searching();
    std::this_thread::yield();  // the submitter may be waiting for this very core
    now = pause_until(look);
    if (pool_.backlog() > 0) return true;
  }
  return false;
}

}  // namespace tensormap
