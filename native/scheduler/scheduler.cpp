#include "scheduler/scheduler.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

namespace tensormap {
namespace {

using namespace std::chrono_literals;
using Phase = TaskSlot::Phase;

thread_local const Scheduler::Worker* current_worker = nullptr;

int worker_count(const Scheduler::QueueOptions& options) {
  if (options.workers > 0) return options.workers;
  return options.core_mask ? std::popcount(options.core_mask) : usable_cpus();
}

std::vector<std::unique_ptr<WorkerPool>> make_pools(const Scheduler::Options& options, Host* host) {
  std::vector<std::unique_ptr<WorkerPool>> pools;
  const int workers = worker_count({options.workers, options.core_mask}) - options.caller_helps;
  pools.push_back(std::make_unique<WorkerPool>(workers, host));
  for (const Scheduler::QueueOptions& queue : options.more_queues) {
    pools.push_back(std::make_unique<WorkerPool>(worker_count(queue), nullptr));
  }
  return pools;
}

int workers_in(const std::vector<std::unique_ptr<WorkerPool>>& pools) {
  int sum = 0;
  for (const auto& pool : pools) sum += pool->size();
  return sum;
}

// The position of the mask's n-th set bit, counting round and round; -1 for an empty mask.
int nth_cpu(uint64_t mask, int n) {
  if (mask == 0) return -1;
  for (n %= std::popcount(mask); n > 0; --n) mask &= mask - 1;
  return std::countr_zero(mask);
}

[[noreturn, gnu::noinline]] void refuse_queue(size_t queue, size_t queues) {
  const std::string name = "queue " + std::to_string(queue);
  throw std::invalid_argument(queue < queues ? name + " runs only native jobs"
                                             : "there is no " + name + ", only " +
                                                   std::to_string(queues) + " of them");
}

}  // namespace

// Starting and stopping.

const Scheduler::Worker* Scheduler::this_worker() { return current_worker; }

Scheduler::Scheduler(const Options& options, Host* host)
    : call_skipped_(options.call_skipped),
      pools_(make_pools(options, host)),
      window_(options.window, workers_in(pools_) + options.caller_helps),
      entered_(window_, options.method),
      late_(window_, entered_) {
  try {
    start_workers(0, options.core_mask);
    for (size_t queue = 1; queue < queues(); ++queue) {
      start_workers(queue, options.more_queues[queue - 1].core_mask);
    }
  } catch (...) {
    stop();
    throw;
  }
}

void Scheduler::start_workers(size_t queue, uint64_t core_mask) {
  WorkerPool& pool = *pools_[queue];
  for (int position = 0; position < pool.size(); ++position) {
    threads_.emplace_back([this, &pool, position, core_mask, index = workers()] {
      if (core_mask) pin_to_cpu(nth_cpu(core_mask, position));
      const Worker worker{this, index};
      current_worker = &worker;
      if (pool.host()) pool.host()->worker_started();
      WorkerLoop(pool, *this, position, index).work();
      if (pool.host()) pool.host()->worker_stopping();
      current_worker = nullptr;
    });
  }
}

Scheduler::~Scheduler() { stop(); }

void Scheduler::stop() {
  std::call_once(stopped_, [&] {
    auto guard = lock();
    for (; state_ == State::reserved; guard.lock()) {
      guard.unlock();
      state_changed_.wait(kLongSleep, [&] { return state_ != State::reserved; });
    }
    set_state(State::stopped);
    guard.unlock();
    const auto idle = [&] { return unfinished() == 0; };
    while (workers(0) == 0 && !help_until(idle, kLongSleep)) continue;
    while (!wait_for_all_before(kNoTask, kLongSleep)) continue;
    while (completing_ > 0) std::this_thread::yield();
    for (const auto& pool : pools_) pool->stop();
    for (Thread& thread : threads_) thread.join();
  });
}

void Scheduler::set_state(State state) {
  state_ = state;
  state_changed_.notify();
}

bool Scheduler::end_draining() {
  if (state_ != State::draining || window_.unfinished() > 0) return false;
  replayed_.reset();
  set_state(State::open);
  return true;
}

// Submitting.

void Scheduler::check(const Job& job) {
  if (job.queue >= queues() || (job.lane == Lane::python && !pools_[job.queue]->host())) {
    refuse_queue(job.queue, queues());
  }
  if (job.priority != 0) pools_[job.queue]->note_priority();
}

TaskRef Scheduler::earlier_task(TaskId task) const {
  if (task < window_.next_id()) return window_.find(task);
  throw std::invalid_argument("task " + std::to_string(task) + " has not been submitted");
}

// Does all that can fail. False if a source is stale.
bool Scheduler::analyse(const Job& job, std::span<const Access> accesses,
                        std::span<const TaskId> after, std::span<const Source> sources) {
  check(job);
  before_.clear();
  for (const TaskId task : after) {
    if (const TaskRef before = earlier_task(task); before.slot) before_.push_back(before);
  }
  for (const Source& source : sources) earlier_task(source.producer);
  if (!sources.empty() && !late_.await(sources)) return false;
  if (window_.next_id() % Window::kSweepEvery == 0) purge_failures();

  new_task_ = &window_.spare();
  new_task_->own_accesses.clear();
  new_task_->own_accesses.append(accesses);
  new_task_is_held_ = !sources.empty() || (!late_.idle() && late_.stops(accesses, before_));
  if (!new_task_is_held_) entered_.add({new_task_, window_.next_id()}, accesses, before_);
  return true;
}

std::span<const TaskId> Scheduler::predecessors(std::span<const Source> sources) {
  before_ids_.clear();
  for (const TaskRef task : before_) before_ids_.push_back(task.id);
  for (const Source& source : sources) before_ids_.push_back(source.producer);
  return before_ids_;
}

void Scheduler::commit(const Job& job, std::span<const Source> sources, Guard& guard) noexcept {
  TaskSlot& task = *new_task_;
  const TaskId id = window_.next_id();
  window_.open(job, task.own_accesses);
  window_.add_edges(before_, task);
  if (new_task_is_held_) [[unlikely]] {
    std::vector<TaskSlot*> ready;
    late_.hold({&task, id}, before_, sources, ready);
    guard.unlock();
    return dispatch(ready);
  }
  if (!window_.release(task)) return;
  guard.unlock();
  pools_[job.queue]->push(task);
  pools_[job.queue]->wake_if_needed();
}

void Scheduler::dispatch(std::span<TaskSlot* const> ready) {
  if (ready.empty()) return;
  for (TaskSlot* task : ready) pools_[task->queue]->push(*task);
  for (const auto& pool : pools_) pool->wake_if_needed();
}

// Running and ending.

void Scheduler::run(TaskSlot& task, int worker, std::vector<TaskSlot*>& ready) {
  const uint16_t queue = task.queue;
  const Turn turn{task.id.load(std::memory_order_relaxed), worker, failures_.check(task)};
  task.phase.store(Phase::running, std::memory_order_release);
  window_.prefetch_successors(task);
  if (turn.cause && task.is_bare_call && call_skipped_) call_skipped_(*turn.cause);
  const Outcome outcome = task.job()(turn);
  Phase how = outcome == Outcome::done ? Phase::done : Phase::failed;
  if (outcome == Outcome::pending) {
    how = Phase::running;
    if (task.phase.compare_exchange_strong(how, Phase::parked)) return;
  }
  conclude(task, how, worker, ready);
  if (queues() == 1) return;
  // Not ranges::partition: Clang 14 cannot compile libstdc++ 12's subrange.
  const auto others =
      std::partition(ready.begin(), ready.end(), [&](auto* next) { return next->queue == queue; });
  dispatch({others, ready.end()});
  ready.erase(others, ready.end());
}

inline void Scheduler::conclude(TaskSlot& task, Phase how, int worker,
                                std::vector<TaskSlot*>& ready) {
  if (how == Phase::resumed) return ready.push_back(&task);
  if (how == Phase::failed) failures_.spoil(task, task.id);
  while (!window_.finish(task, worker, ready)) {
    const auto guard = lock();
    late_.resolve({&task, task.id}, {}, ready);
  }
}

bool Scheduler::complete(TaskId task, Outcome outcome) {
  if (outcome == Outcome::pending) throw std::invalid_argument("a task cannot complete as pending");
  return end_pending(task, outcome == Outcome::done ? Phase::done : Phase::failed);
}

bool Scheduler::resume(TaskId task) { return end_pending(task, Phase::resumed); }

bool Scheduler::end_pending(TaskId id, Phase how) {
  auto guard = lock();  // keeps the record from being reused
  const TaskRef task = window_.find(id);
  if (task.finished()) return false;
  Phase seen = task.slot->phase;
  do {
    if (seen != Phase::running && seen != Phase::parked) return false;
  } while (!task.slot->phase.compare_exchange_weak(seen, how));
  if (seen == Phase::running) return true;
  ++completing_;
  guard.unlock();
  std::vector<TaskSlot*> ready;
  conclude(*task.slot, how, 0, ready);
  dispatch(ready);
  --completing_;
  return true;
}

// Asking and waiting.

TaskId Scheduler::next_id() {
  const auto guard = lock();
  return window_.next_id();
}

TaskId Scheduler::oldest_unfinished() {
  const auto guard = lock();
  return window_.oldest_unfinished();
}

bool Scheduler::shrink_map_beyond(size_t bytes) {
  const auto guard = lock();
  return entered_.shrink_beyond(bytes);
}

size_t Scheduler::unfinished() {
  const auto guard = lock();
  return window_.unfinished();
}

size_t Scheduler::unfinished_before(TaskId end) {
  const auto guard = lock();
  return window_.unfinished_before(end);
}

bool Scheduler::finished(TaskId task) {
  const auto guard = lock();
  return task < window_.next_id() && window_.find(task).finished();
}

bool Scheduler::wait_for(TaskId id, Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  auto guard = lock();
  for (; id >= window_.next_id(); guard = lock()) {  // a replay has yet to submit it
    guard.unlock();
    if (Clock::now() >= deadline) return false;
    sleep_for(200us);
  }
  const TaskRef task = window_.find(id);
  guard.unlock();
  return window_.wait_for(task, deadline - Clock::now());
}

bool Scheduler::wait_for_all_before(TaskId end, Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  // Newest first: it tends to finish last, so this thread is seldom woken in vain.
  for (;;) {
    auto guard = lock();
    window_.sweep();  // shortens the search
    const TaskRef task = window_.newest_unfinished_before(end);
    if (!task.slot) return true;
    if (!row_.running()) end = task.id;  // a row's task takes higher ids
    guard.unlock();
    if (!window_.wait_for(task, deadline - Clock::now())) return false;
  }
}

void Scheduler::wait_for_room(Duration timeout) {
  auto guard = lock();
  const State state = is_open() ? State::open : state_.load();
  const uint64_t goal = window_.finishes_for_room();
  const TaskId end = window_.next_id();
  guard.unlock();
  if (state == State::open) {
    window_.wait_for_finishes(goal, timeout);
  } else if (state == State::draining) {
    wait_for_all_before(end, timeout);
  } else {
    state_changed_.wait(timeout, [&] { return state_ != state; });
  }
}

bool Scheduler::help_until(const std::function<bool()>& done, Duration timeout) {
  return WorkerLoop(*pools_[0], *this, workers(0), workers()).help(done, Clock::now() + timeout);
}

Scheduler::Conflicts Scheduler::conflicts(std::span<const Access> accesses, TaskId end) {
  Conflicts found;
  auto guard = lock();
  late_.claimants(accesses, end, found.tasks);
  if (!is_open() && replayed_) {  // its tasks are not in the map
    const TaskRef newest = window_.newest_unfinished_before(end);
    if (newest.slot) found.tasks.push_back(newest.id);
  }
  found.ask_again = !found.tasks.empty();
  before_.clear();
  entered_.conflicts(accesses, before_);
  for (const TaskRef task : before_) {
    if (!task.finished()) found.tasks.push_back(task.id);
  }
  guard.unlock();
  std::ranges::sort(found.tasks);
  found.tasks.erase(std::unique(found.tasks.begin(), found.tasks.end()), found.tasks.end());
  return found;
}

// Failures.

void Scheduler::fail(TaskId id, TaskId cause) {
  const auto guard = lock();
  const TaskRef task = window_.find(id);
  if (!task.finished() && task.slot->phase != Phase::waiting) failures_.spoil(*task.slot, cause);
}

std::optional<TaskId> Scheduler::cause_for(std::span<const Access> accesses, TaskId end) {
  return failures_.cause_for(accesses, end);
}

void Scheduler::forgive(TaskId cause, TaskId from) {
  const auto guard = lock();
  window_.sweep();  // shortens the search
  const TaskRef newest = window_.newest_unfinished_before(from);
  failures_.forgive(cause, from, from > window_.next_id() || (newest.slot && newest.id > cause));
  purge_failures();
}

void Scheduler::forgive_all(TaskId end) {
  const auto guard = lock();
  failures_.forgive_all(end);
  purge_failures();
}

bool Scheduler::has_failures() {
  if (!failures_.any()) return false;
  if (failures_.needs_purge()) {
    const auto guard = lock();
    purge_failures();
  }
  return failures_.any();
}

void Scheduler::purge_failures() {
  if (failures_.needs_purge()) failures_.purge(window_.oldest_unfinished());
}

// Late accesses.

std::vector<Consumer> Scheduler::consumers(TaskId producer) {
  const auto guard = lock();
  return late_.consumers(window_.find(producer));
}

bool Scheduler::resolve(TaskId id, std::span<const Gain> gains) {
  std::vector<TaskSlot*> ready;
  auto guard = lock();
  const TaskRef producer = earlier_task(id);
  if (!late_.accepts(producer, gains)) return false;
  late_.resolve(producer, gains, ready);
  guard.unlock();
  dispatch(ready);
  return true;
}

// The GIL.

bool Scheduler::should_give_way(Instant now) {
  GilTurns* gil = pools_[0]->gil();
  return gil && gil->should_give_way(now);
}

void Scheduler::give_way() {
  if (GilTurns* gil = pools_[0]->gil()) gil->give_way();
  pools_[0]->wake_if_needed();
}

bool Scheduler::parallel(Lane lane) const {
  const GilTurns* gil = pools_[0]->gil();
  return lane == Lane::native || !gil || gil->parallel();
}

}  // namespace tensormap
