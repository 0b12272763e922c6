#include "scheduler/scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

constexpr TaskId kRetireEvery = 64;
constexpr size_t kPlanBatch = 256;
constexpr uint32_t kCountEvery = 8;     // tasks of a narrow lane for each reading of the clock
constexpr Duration kLongestStay = 5ms;  // in the host, without letting other threads in

thread_local Scheduler::Worker* current_worker = nullptr;

int worker_count(const Scheduler::Options& options) {
  if (options.workers > 0) return options.workers;
  return options.core_mask ? std::popcount(options.core_mask) : usable_cpus();
}

// The position of the mask's n-th set bit, counting round and round; -1 for an empty mask.
int nth_cpu(uint64_t mask, int n) {
  if (mask == 0) return -1;
  for (n %= std::popcount(mask); n > 0; --n) mask &= mask - 1;
  return std::countr_zero(mask);
}

// This thread's CPU time between laps, while it is on.
class CpuMeter {
 public:
  Duration lap(bool on) {
    const Duration before = std::exchange(last_, on ? thread_cpu_time() : 0s);
    return on && before > 0s ? last_ - before : 0s;
  }

 private:
  Duration last_{};
};

}  // namespace

Scheduler::Worker* Scheduler::this_worker() { return current_worker; }

Scheduler::Scheduler(const Options& options, Host* host)
    : host_(host),
      window_(options.window),
      seats_(worker_count(options)),
      dispatcher_(static_cast<int>(seats_.size()), host && host->exclusive()),
      map_(std::nullopt, options.method) {
  try {
    for (int index = 0; index < static_cast<int>(seats_.size()); ++index) {
      threads_.emplace_back(&Scheduler::work, this, index, nth_cpu(options.core_mask, index));
    }
  } catch (...) {
    stop();
    throw;
  }
}

Scheduler::~Scheduler() { stop(); }

void Scheduler::stop() {
  std::call_once(stopped_, [&] {
    while (!try_reserve()) wait_for_room(kLongSleep);
    while (!wait_for_all_before(next_id(), kLongSleep)) continue;
    dispatcher_.stop();
    for (std::thread& thread : threads_) thread.join();
  });
}

bool Scheduler::make_room() {
  if (window_.full() || window_.next() % kRetireEvery == 0) {
    window_.retire();
    map_.retire(window_.oldest());
  }
  return !window_.full();
}

void Scheduler::analyse(std::span<const Access> accesses, std::span<const TaskId> after) {
  map_.add_task(window_.next(), accesses, before_);
  if (!after.empty()) before_.insert(before_.end(), after.begin(), after.end());
}

bool Scheduler::try_reserve() {
  std::lock_guard guard(submit_lock_);
  return !reserved_.exchange(true);
}

void Scheduler::release() {
  reserved_ = false;
  released_.notify();
}

size_t Scheduler::submit_plan(const Plan& plan, size_t begin, size_t position) {
  std::vector<Slot*> ready;
  const size_t end = std::min(plan.jobs.size(), position + window_.size());
  for (bool room = true; room && position < end; ready.clear()) {
    std::unique_lock guard(submit_lock_);
    const TaskId first = window_.next() - position;
    const size_t batch_end = std::min(end, position + kPlanBatch);
    for (; position < batch_end && (room = make_room()); ++position) {
      before_.clear();
      for (size_t i = plan.starts[position]; i < plan.starts[position + 1]; ++i) {
        if (plan.before[i] >= begin) before_.push_back(first + plan.before[i]);
      }
      if (Slot* slot = window_.open(plan.jobs[position], before_)) ready.push_back(slot);
    }
    guard.unlock();
    if (!ready.empty()) dispatcher_.push(ready);
  }
  return position;
}

TaskId Scheduler::next_id() {
  std::lock_guard guard(submit_lock_);
  return window_.next();
}

TaskId Scheduler::oldest_unfinished() {
  std::lock_guard guard(submit_lock_);
  window_.retire();
  return window_.oldest();
}

std::vector<TaskId> Scheduler::users(std::span<const Access> accesses) {
  std::vector<TaskId> tasks;
  std::lock_guard guard(submit_lock_);
  map_.conflicts(accesses, tasks);
  return tasks;
}

std::vector<TaskId> Scheduler::conflicts(std::span<const Access> accesses) {
  std::vector<TaskId> tasks = users(accesses);
  std::erase_if(tasks, [&](TaskId task) { return finished(task); });
  return tasks;
}

bool Scheduler::wait_for_all_before(TaskId end, Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  // Newest first: it tends to finish last, so this thread is seldom woken in vain.
  for (TaskId oldest = oldest_unfinished(); end > oldest; --end) {
    if (!finished(end - 1) && !wait_for(end - 1, deadline - Clock::now())) return false;
  }
  return true;
}

void Scheduler::wait_for_room(Duration timeout) {
  if (released_.wait(timeout, [&] { return !reserved_; })) wait_while_full(timeout);
}

void Scheduler::wait_while_full(Duration timeout) {
  const TaskId oldest = oldest_unfinished();
  if (next_id() - oldest < window_.size()) return;
  // To wake for each free slot would cost more than a short task.
  wait_for(oldest + window_.size() / 4, std::min<Duration>(timeout, 2ms));
  wait_for(oldest, timeout);
}

void Scheduler::work(int index, int cpu) {
  if (cpu >= 0) pin_to_cpu(cpu);
  Worker worker{this, index, std::nullopt};
  current_worker = &worker;
  std::vector<Slot*> released;
  if (host_) host_->worker_started();
  while (Slot* first = dispatcher_.join(seats_[index])) serve(first, worker, released);
  if (host_) host_->worker_stopping();
  current_worker = nullptr;
}

// Runs tasks of one lane until it has none for this worker, all in one stay in the host.
void Scheduler::serve(Slot* first, Worker& worker, std::vector<Slot*>& released) {
  const Lane lane = first->lane;
  const bool hosted = lane == Lane::hosted;
  if (hosted) host_->enter();
  dispatcher_.start(lane);
  Instant entered = hosted ? Clock::now() : Instant::max();
  uint32_t uncounted = 0;
  CpuMeter meter;
  const auto cpu = [&] {
    return meter.lap(hosted && host_->exclusive() && dispatcher_.wide(lane));
  };
  cpu();
  for (Slot* slot = first; slot;) {
    execute(*slot, worker, released);
    if (++uncounted == kCountEvery || dispatcher_.wide(lane)) {
      const Instant now = Clock::now();
      dispatcher_.count(lane, std::exchange(uncounted, 0), now, cpu());
      if (hosted && now - entered > kLongestStay) {
        host_->leave();
        host_->enter();
        entered = Clock::now();
      }
    }
    // A task that this one released runs next, here, where its input is in the cache.
    const bool stay = dispatcher_.beat(lane);
    const bool keep = stay && !released.empty() && released.front()->lane == lane;
    if (released.size() > keep) dispatcher_.push(std::span(released).subspan(keep));
    slot = keep ? released.front() : stay ? dispatcher_.take(lane) : nullptr;
    released.clear();
  }
  if (hosted) host_->leave();
  dispatcher_.leave(lane, uncounted);
}

void Scheduler::execute(Slot& slot, Worker& worker, std::vector<Slot*>& released) {
  slot.run(slot.argument);
  if (!worker.retry_after) return window_.finish(slot, released);
  const TaskId after = *std::exchange(worker.retry_after, std::nullopt);
  if (window_.block(slot, {&after, 1})) released.push_back(&slot);
}

}  // namespace tensormap
