// Shorthand for the scheduler's tests: jobs from lambdas, events, and ranges of bytes.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "check.h"
#include "scheduler/scheduler.h"

namespace tensormap {

inline constexpr Duration kPatience = std::chrono::seconds(120);  // only a hang takes this long

inline Access reads(int64_t first, int64_t size = 1) { return {Footprint({}, first, size), false}; }
inline Access writes(int64_t first, int64_t size = 1) { return {Footprint({}, first, size), true}; }

class Counter {
 public:
  void add() {
    std::lock_guard guard(mutex_);
    ++count_;
    changed_.notify_all();
  }
  void wait(int count = 1) {
    std::unique_lock guard(mutex_);
    CHECK(changed_.wait_for(guard, kPatience, [&] { return count_ >= count; }));
  }
  int count() {
    std::lock_guard guard(mutex_);
    return count_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int count_ = 0;
};

using Body = std::function<Outcome(const Turn&)>;

inline Outcome nothing(const Turn&) { return Outcome::done; }
inline Outcome fails(const Turn&) { return Outcome::failed; }

template <class Action>
Body does(Action action) {
  return [action](const Turn&) { return action(), Outcome::done; };
}

struct Extras {
  std::vector<TaskId> after{};
  std::vector<Source> sources{};
  Lane lane = Lane::native;
  int32_t priority = 0;
  uint16_t width = 1, queue = 0;
};

// A scheduler, and the bodies of its jobs.
struct Bench {
  explicit Bench(const Scheduler::Options& options, Host* host = nullptr)
      : scheduler(options, host) {}

  Job job(Body body, const Extras& extras = {}) {
    const auto run = [](void* self, const Turn& turn) { return (*static_cast<Body*>(self))(turn); };
    bodies.push_back(std::move(body));
    return {run, &bodies.back(), extras.lane, extras.priority, extras.width, extras.queue};
  }

  Submitted offer(const std::vector<Access>& accesses, const Extras& extras = {}) {
    return scheduler.try_submit(job(nothing), accesses, extras.after, extras.sources,
                                [](TaskId) {});
  }

  TaskId submit(Body body, const std::vector<Access>& accesses = {}, const Extras& extras = {}) {
    const Job made = job(std::move(body), extras);
    TaskId id = kNoTask;
    const auto accepted = [&](TaskId given) { id = given; };
    for (const Instant start = Clock::now(); id == kNoTask;) {
      const auto answer =
          scheduler.try_submit(made, accesses, extras.after, extras.sources, accepted);
      CHECK(answer != Submitted::stale && Clock::now() - start < kPatience);
      if (answer == Submitted::full) scheduler.wait_for_room(kPatience);
    }
    return id;
  }

  // A task that has started, and stays unfinished, without a worker, until it is completed.
  TaskId pending(const std::vector<Access>& accesses = {}) {
    Counter& started = counters.emplace_back();
    const auto body = [&started](const Turn&) { return started.add(), Outcome::pending; };
    const TaskId id = submit(body, accesses);
    started.wait();
    return id;
  }

  // Keeps a worker busy until the counter is added to.
  Counter& occupy(const std::vector<Access>& accesses = {}) {
    Counter &started = counters.emplace_back(), &go = counters.emplace_back();
    submit(does([&] { started.add(), go.wait(); }), accesses);
    started.wait();
    return go;
  }

  void complete(TaskId task) { CHECK(scheduler.complete(task, Outcome::done)); }
  void wait(TaskId task) { CHECK(scheduler.wait_for(task, kPatience)); }
  void wait() { CHECK(scheduler.wait_for_all_before(scheduler.next_id(), kPatience)); }

  std::deque<Body> bodies;
  std::deque<Counter> counters;
  Scheduler scheduler;
};

template <class Error, class Call>
bool throws(Call call) {
  try {
    call();
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace tensormap
